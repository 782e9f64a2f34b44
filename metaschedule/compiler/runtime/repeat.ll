; A Python function that checks a call's arrays against a form, and runs the kernel if they fit.
; The same checks in Python take longer than a small kernel. This continues `pool.ll`.
; It reads only fields that every compiled extension reads too, through the inline functions of
; Python's and NumPy's headers. They hold until NumPy 3, which pyproject.toml rules out.

; entry, options, NumPy's array type, the bytes of an object's head, arrays, cells;
; then the cells, and a %Wanted for each array, the output first
%Form = type { ptr, ptr, ptr, i64, i64, i64, [0 x i64] }
; its cell, dtype, the flags that must be set, bytes, rank, shape
%Wanted = type { i64, ptr, i64, i64, i64, [0 x i64] }
; What follows an array's head in NumPy's ABI: data, rank, shape, strides, base, dtype, flags.
%Array = type { i64, i32, ptr, ptr, ptr, ptr, i32 }

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyLong_FromLong(i64)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)

; repeat(form, out, *inputs) gives the kernel's status, or -1 if it has not run.
define ptr @metaschedule_repeat(ptr %module, ptr %given, i64 %count) nounwind {
start:
  %bytes = load ptr, ptr %given
  %at = call ptr @PyBytes_AsString(ptr %bytes)
  %form = load %Form, ptr %at
  %type = extractvalue %Form %form, 2
  %head = extractvalue %Form %form, 3
  %arrays = extractvalue %Form %form, 4
  %cells = extractvalue %Form %form, 5
  %slots = alloca i64, i64 %cells
  %cells.at = getelementptr %Form, ptr %at, i64 0, i32 6
  %cells.bytes = shl i64 %cells, 3
  call ptr @memcpy(ptr %slots, ptr %cells.at, i64 %cells.bytes)
  %first = getelementptr i64, ptr %cells.at, i64 %cells
  %last = sub i64 %count, 1
  %enough = icmp eq i64 %last, %arrays
  br i1 %enough, label %object, label %misfit
object:
  %i = phi i64 [ 1, %start ], [ %i.next, %accept ]
  %wanted.at = phi ptr [ %first, %start ], [ %wanted.next, %accept ]
  %out.low = phi i64 [ 0, %start ], [ %kept.low, %accept ]
  %out.high = phi i64 [ 0, %start ], [ %kept.high, %accept ]
  %value.at = getelementptr ptr, ptr %given, i64 %i
  %value = load ptr, ptr %value.at
  %array.at = getelementptr i8, ptr %value, i64 %head
  %own.at = getelementptr ptr, ptr %array.at, i64 -1 ; a head ends with the object's type
  %own = load ptr, ptr %own.at
  %numpy = icmp eq ptr %own, %type
  br i1 %numpy, label %fields, label %misfit
fields:
  %array = load %Array, ptr %array.at
  %wanted = load %Wanted, ptr %wanted.at
  %dtype = extractvalue %Array %array, 5
  %dtype.wanted = extractvalue %Wanted %wanted, 1
  %typed = icmp eq ptr %dtype, %dtype.wanted
  %rank.narrow = extractvalue %Array %array, 1
  %rank = zext i32 %rank.narrow to i64
  %rank.wanted = extractvalue %Wanted %wanted, 4
  %ranked = icmp eq i64 %rank, %rank.wanted
  %flags.narrow = extractvalue %Array %array, 6
  %flags = zext i32 %flags.narrow to i64
  %flags.wanted = extractvalue %Wanted %wanted, 2
  %flags.set = and i64 %flags, %flags.wanted
  %plain = icmp eq i64 %flags.set, %flags.wanted
  %low = extractvalue %Array %array, 0
  %length = extractvalue %Wanted %wanted, 3
  %high = add i64 %low, %length
  %above = icmp uge i64 %low, %out.high
  %below = icmp ule i64 %high, %out.low
  %apart = or i1 %above, %below
  %alike = and i1 %typed, %ranked
  %usable = and i1 %plain, %apart
  %fits = and i1 %alike, %usable
  br i1 %fits, label %extents, label %misfit
extents:
  %shape = extractvalue %Array %array, 2
  %shape.wanted = getelementptr %Wanted, ptr %wanted.at, i64 0, i32 5
  %shape.bytes = shl i64 %rank, 3
  %order = call i32 @memcmp(ptr %shape, ptr %shape.wanted, i64 %shape.bytes)
  %shaped = icmp eq i32 %order, 0
  br i1 %shaped, label %accept, label %misfit
accept:
  %cell = extractvalue %Wanted %wanted, 0
  %cell.at = getelementptr i64, ptr %slots, i64 %cell
  store i64 %low, ptr %cell.at
  %output = icmp eq i64 %i, 1
  %kept.low = select i1 %output, i64 %low, i64 %out.low
  %kept.high = select i1 %output, i64 %high, i64 %out.high
  %wanted.next = getelementptr i64, ptr %shape.wanted, i64 %rank
  %i.next = add i64 %i, 1
  %all = icmp eq i64 %i, %arrays
  br i1 %all, label %run, label %object
run:
  %entry = extractvalue %Form %form, 0
  %options = extractvalue %Form %form, 1
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @metaschedule_call(ptr %entry, ptr %slots, ptr %options)
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = zext i32 %status to i64
  br label %end
misfit:
  br label %end
end:
  %result = phi i64 [ %wide, %run ], [ -1, %misfit ]
  %number = call ptr @PyLong_FromLong(i64 %result)
  ret ptr %number
}
