; More of `emulator.ll`, for kernels with tensor cores or asynchronous copies.
;
; The layouts are those of the PTX ISA, in "Matrix Fragments for mma.m16n8k16" and "mma.m16n8k32",
; and in "ldmatrix". There, a thread is number t of the four in group g of its warp.

; What a warp's threads hand each other: 16 rows and 8 columns of 8 words, or 32 rows of 4 words.
; As for shuffles, rounds take turns with two tables.
@tables = internal global [2 x [32 x [192 x i32]]] zeroinitializer
@pooled = internal global ptr null ; the table of the last instruction of the thread at work

define internal ptr @own.table() nounwind {
  %round = load i64, ptr @round
  %thread = load i32, ptr @emulator.thread
  %warp = lshr i32 %thread, 5
  %table = getelementptr [32 x [192 x i32]], ptr @tables, i64 %round, i32 %warp
  ret ptr %table
}

define internal {i32, i32} @place.in.warp() nounwind {
  %thread = load i32, ptr @emulator.thread
  %lane = and i32 %thread, 31
  %g = lshr i32 %lane, 2
  %t = and i32 %lane, 3
  %half = insertvalue {i32, i32} poison, i32 %g, 0
  %both = insertvalue {i32, i32} %half, i32 %t, 1
  ret {i32, i32} %both
}

; a0 and a2 are words t and t + 4 of row g, a1 and a3 those of row g + 8, b0 and b1 of column g.
define internal void @pool.operands(i32 %place, i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b0, i32 %b1) nounwind {
  %table = call ptr @own.table()
  %both = call {i32, i32} @place.in.warp()
  %g = extractvalue {i32, i32} %both, 0
  %t = extractvalue {i32, i32} %both, 1
  %a0.at = getelementptr [8 x i32], ptr %table, i32 %g, i32 %t
  %a1.at = getelementptr [8 x i32], ptr %a0.at, i32 8, i32 0
  %a2.at = getelementptr [8 x i32], ptr %a0.at, i32 0, i32 4
  %a3.at = getelementptr [8 x i32], ptr %a0.at, i32 8, i32 4
  %b0.at = getelementptr [8 x i32], ptr %a0.at, i32 16, i32 0
  %b1.at = getelementptr [8 x i32], ptr %a0.at, i32 16, i32 4
  store i32 %a0, ptr %a0.at
  store i32 %a1, ptr %a1.at
  store i32 %a2, ptr %a2.at
  store i32 %a3, ptr %a3.at
  store i32 %b0, ptr %b0.at
  store i32 %b1, ptr %b1.at
  call void @emulator.wait(i32 %place)
  store ptr %table, ptr @pooled
  ret void
}

; Accumulators 0 and 1 are in row g, and the others in row g + 8.
define internal ptr @row.of.total(i32 %number) nounwind {
  %both = call {i32, i32} @place.in.warp()
  %g = extractvalue {i32, i32} %both, 0
  %upper = icmp ult i32 %number, 2
  %down = select i1 %upper, i32 0, i32 8
  %row = add i32 %g, %down
  %table = load ptr, ptr @pooled
  %start = getelementptr [8 x i32], ptr %table, i32 %row
  ret ptr %start
}

; Accumulator i is in column 2t + (i & 1).
define internal ptr @column.of.total(i32 %number) nounwind {
  %both = call {i32, i32} @place.in.warp()
  %t = extractvalue {i32, i32} %both, 1
  %even = mul i32 %t, 2
  %odd = and i32 %number, 1
  %column = add i32 %even, %odd
  %table = load ptr, ptr @pooled
  %start = getelementptr [16 x [8 x i32]], ptr %table, i32 1, i32 %column
  ret ptr %start
}

; Threads 8m to 8m + 7 point to the rows of matrix m, of 8 x 8 halves. Each thread gets elements 2t
; and 2t + 1 of row g; or, with `trans`, of column g.
define internal {i32, i32, i32, i32} @emulator.ldmatrix.x4(i32 %place, i1 %trans, ptr %row, i64 %buffer, ptr %first) nounwind {
start:
  %words = alloca [8 x i16], align 4
  call void @access.all(i64 %buffer, ptr %first, ptr %row, i64 16, i1 false)
  %table = call ptr @own.table()
  %thread = load i32, ptr @emulator.thread
  %lane = and i32 %thread, 31
  %own = getelementptr [8 x i16], ptr %table, i32 %lane
  %halves = load <8 x i16>, ptr %row, align 1
  store <8 x i16> %halves, ptr %own, align 1
  call void @emulator.wait(i32 %place)
  %both = call {i32, i32} @place.in.warp()
  %g = extractvalue {i32, i32} %both, 0
  %t = extractvalue {i32, i32} %both, 1
  %even = mul i32 %t, 2
  br label %one
one:
  %number = phi i32 [ 0, %start ], [ %next, %one ]
  %matrix = lshr i32 %number, 1
  %odd = and i32 %number, 1
  %element = add i32 %even, %odd
  %down = select i1 %trans, i32 %element, i32 %g
  %along = select i1 %trans, i32 %g, i32 %element
  %from = getelementptr [8 x [8 x i16]], ptr %table, i32 %matrix, i32 %down, i32 %along
  %to = getelementptr i16, ptr %words, i32 %number
  %half = load i16, ptr %from
  store i16 %half, ptr %to
  %next = add i32 %number, 1
  %done = icmp eq i32 %next, 8
  br i1 %done, label %end, label %one
end:
  %result = load {i32, i32, i32, i32}, ptr %words
  ret {i32, i32, i32, i32} %result
}

define internal {i32, i32} @emulator.ldmatrix.x2(i32 %place, i1 %trans, ptr %row, i64 %buffer, ptr %first) nounwind {
  %all = call {i32, i32, i32, i32} @emulator.ldmatrix.x4(i32 %place, i1 %trans, ptr %row, i64 %buffer, ptr %first)
  %r0 = extractvalue {i32, i32, i32, i32} %all, 0
  %r1 = extractvalue {i32, i32, i32, i32} %all, 1
  %half = insertvalue {i32, i32} poison, i32 %r0, 0
  %both = insertvalue {i32, i32} %half, i32 %r1, 1
  ret {i32, i32} %both
}

; The bytes move at once, but their history names the group, so nothing may touch them too early.
define internal void @emulator.copy(i64 %bytes, ptr %to, ptr %from, i32 %given, i64 %buffer, ptr %first, i64 %source, ptr %source.first) nounwind {
start:
  %thread = load i32, ptr @emulator.thread
  %made.at = getelementptr %Groups, ptr @groups, i32 %thread, i32 0
  %made = load i32, ptr %made.at
  %group = add i32 %made, 1
  store i32 %group, ptr @group
  call void @access.all(i64 %buffer, ptr %first, ptr %to, i64 %bytes, i1 true)
  store i32 0, ptr @group
  call void @llvm.memset.p0.i64(ptr %to, i8 0, i64 %bytes, i1 false)
  %zeros = icmp eq i32 %given, 0
  br i1 %zeros, label %end, label %read
read:
  call void @access.all(i64 %source, ptr %source.first, ptr %from, i64 %bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i32(ptr %to, ptr %from, i32 %given, i1 false)
  br label %end
end:
  ret void
}

define internal void @emulator.commit() nounwind {
  %thread = load i32, ptr @emulator.thread
  %made.at = getelementptr %Groups, ptr @groups, i32 %thread, i32 0
  %made = load i32, ptr %made.at
  %more = add i32 %made, 1
  store i32 %more, ptr %made.at
  ret void
}

; All of the thread's groups arrive, but for the last `pending`.
define internal void @emulator.await(i32 %pending) nounwind {
  %thread = load i32, ptr @emulator.thread
  %groups.at = getelementptr %Groups, ptr @groups, i32 %thread
  %groups = load %Groups, ptr %groups.at
  %made = extractvalue %Groups %groups, 0
  %waited = extractvalue %Groups %groups, 1
  %waited.at = extractvalue %Groups %groups, 2
  %waited.before = extractvalue %Groups %groups, 3
  %time = load i32, ptr @time
  %again = icmp eq i32 %waited.at, %time
  %before = select i1 %again, i32 %waited.before, i32 %waited
  %due = sub i32 %made, %pending
  %most = call i32 @llvm.smax.i32(i32 %due, i32 %waited)
  %first = insertvalue %Groups %groups, i32 %most, 1
  %second = insertvalue %Groups %first, i32 %time, 2
  %third = insertvalue %Groups %second, i32 %before, 3
  store %Groups %third, ptr %groups.at
  ret void
}

; An access to each element of so many bytes, which must be aligned to their number.
define internal void @access.all(i64 %buffer, ptr %first, ptr %at, i64 %bytes, i1 %writes) nounwind {
start:
  %record = load ptr, ptr @record
  %table.at = getelementptr %Record, ptr %record, i64 0, i32 5
  %table = load ptr, ptr %table.at
  %item.at = getelementptr %Buffer, ptr %table, i64 %buffer, i32 1
  %item = load i64, ptr %item.at
  br label %one
one:
  %offset = phi i64 [ 0, %start ], [ %next, %one ]
  %align = phi i64 [ %bytes, %start ], [ %item, %one ]
  %element = getelementptr i8, ptr %at, i64 %offset
  call void @emulator.access(i64 %buffer, ptr %first, ptr %element, i64 %align, i1 %writes)
  %next = add i64 %offset, %item
  %done = icmp eq i64 %next, %bytes
  br i1 %done, label %end, label %one
end:
  ret void
}
