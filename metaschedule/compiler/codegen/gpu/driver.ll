; Reach the GPU through NVIDIA's driver, in the caller's context and on the stream `pool`.
; The driver is looked for when it is first needed. Its errors come back as 0x1000000 plus their code.

; the kernel, once it is looked up; its name, threads, and bytes of shared memory
%Record = type { ptr, ptr, i32, i32 }

@SYMBOL_library = global ptr null ; for whoever unloads this code
@SYMBOL_poisons = global i8 0 ; whether scratch is filled with NaN first, for a checked run
@refusal = internal global i32 0 ; why there was last no scratch
@functions = internal global [10 x ptr] zeroinitializer

@soname = private constant [13 x i8] c"libcuda.so.1\00"
@name.0 = private constant [16 x i8] c"cuMemAllocAsync\00"
@name.1 = private constant [15 x i8] c"cuMemFreeAsync\00"
@name.2 = private constant [17 x i8] c"cuMemsetD32Async\00"
@name.3 = private constant [21 x i8] c"cuMemcpyDtoHAsync_v2\00"
@name.4 = private constant [20 x i8] c"cuStreamSynchronize\00"
@name.5 = private constant [18 x i8] c"cuLibraryLoadData\00"
@name.6 = private constant [19 x i8] c"cuLibraryGetKernel\00"
@name.7 = private constant [20 x i8] c"cuKernelGetFunction\00"
@name.8 = private constant [19 x i8] c"cuFuncSetAttribute\00"
@name.9 = private constant [15 x i8] c"cuLaunchKernel\00"

declare ptr @dlopen(ptr, i32)
declare ptr @dlsym(ptr, ptr)

; Stands in for any function of a driver that is missing or too old: CUDA_ERROR_NOT_SUPPORTED.
define internal i32 @missing() nounwind {
  ret i32 801
}

define internal ptr @find(i64 %number, ptr %name) nounwind {
start:
  %at = getelementptr ptr, ptr @functions, i64 %number
  %known = load atomic ptr, ptr %at acquire, align 8
  %new = icmp eq ptr %known, null
  br i1 %new, label %open, label %give
open:
  %driver = call ptr @dlopen(ptr @soname, i32 2) ; RTLD_NOW
  %absent = icmp eq ptr %driver, null
  br i1 %absent, label %give, label %look
look:
  %found = call ptr @dlsym(ptr %driver, ptr %name)
  store atomic ptr %found, ptr %at release, align 8
  br label %give
give:
  %function = phi ptr [ %known, %start ], [ null, %open ], [ %found, %look ]
  %none = icmp eq ptr %function, null
  %result = select i1 %none, ptr @missing, ptr %function
  ret ptr %result
}

define internal i32 @status(i32 %result) nounwind {
  %fine = icmp eq i32 %result, 0
  %code = or i32 %result, u0x1000000
  %status = select i1 %fine, i32 0, i32 %code
  ret i32 %status
}

; In the stream's order, so calls on several streams have scratch of their own.
define internal ptr @gpu.reserve(ptr %stream, i64 %bytes) nounwind {
start:
  %at = alloca ptr
  %allocate = call ptr @find(i64 0, ptr @name.0)
  %result = call i32 %allocate(ptr %at, i64 %bytes, ptr %stream)
  %scratch = load ptr, ptr %at
  %fine = icmp eq i32 %result, 0
  %given = select i1 %fine, ptr %scratch, ptr null
  %flag = load i8, ptr @SYMBOL_poisons
  %asked = icmp ne i8 %flag, 0
  br i1 %fine, label %taken, label %refused
refused:
  store atomic i32 %result, ptr @refusal monotonic, align 4
  br label %end
taken:
  br i1 %asked, label %poison, label %end
poison:
  %words = lshr i64 %bytes, 2
  %fill = call ptr @find(i64 2, ptr @name.2)
  call i32 %fill(ptr %scratch, i32 -1, i64 %words, ptr %stream)
  br label %end
end:
  ret ptr %given
}

define internal i32 @gpu.refusal() nounwind {
  %result = load atomic i32, ptr @refusal monotonic, align 4
  %status = call i32 @status(i32 %result)
  ret i32 %status
}

define internal void @gpu.release(ptr %stream, ptr %scratch) nounwind {
  %free = call ptr @find(i64 1, ptr @name.1)
  call i32 %free(ptr %scratch, ptr %stream)
  ret void
}

define internal i32 @gpu.clear(ptr %stream, ptr %cell) nounwind {
  %fill = call ptr @find(i64 2, ptr @name.2)
  %result = call i32 %fill(ptr %cell, i32 0, i64 1, ptr %stream)
  %status = call i32 @status(i32 %result)
  ret i32 %status
}

; What the launches have left in the cell. It waits for them.
define internal i32 @gpu.status(ptr %stream, ptr %cell) nounwind {
  %at = alloca i32
  %copy = call ptr @find(i64 3, ptr @name.3)
  %copied = call i32 %copy(ptr %at, ptr %cell, i64 4, ptr %stream)
  %wait = call ptr @find(i64 4, ptr @name.4)
  %waited = call i32 %wait(ptr %stream)
  %began = icmp eq i32 %copied, 0
  %result = select i1 %began, i32 %waited, i32 %copied
  %fine = icmp eq i32 %result, 0
  %own = load i32, ptr %at
  %drivers = call i32 @status(i32 %result)
  %status = select i1 %fine, i32 %own, i32 %drivers
  ret i32 %status
}

; A library serves every context. Two threads that come first at once both load one, and keep it.
define internal i32 @gpu.launch(ptr %stream, ptr %record, i64 %grid, ptr %parameters, ptr %sizes) nounwind {
start:
  %at = alloca ptr
  %name.at = getelementptr %Record, ptr %record, i64 0, i32 1
  %threads.at = getelementptr %Record, ptr %record, i64 0, i32 2
  %shared.at = getelementptr %Record, ptr %record, i64 0, i32 3
  %threads = load i32, ptr %threads.at
  %shared = load i32, ptr %shared.at
  %known = load atomic ptr, ptr %record acquire, align 8
  %is.known = icmp ne ptr %known, null
  br i1 %is.known, label %bind, label %first
first:
  %loaded = load atomic ptr, ptr @SYMBOL_library acquire, align 8
  %is.loaded = icmp ne ptr %loaded, null
  br i1 %is.loaded, label %look, label %load
load:
  %load.data = call ptr @find(i64 5, ptr @name.5)
  %load.result = call i32 %load.data(ptr %at, ptr @ptx, ptr null, ptr null, i32 0, ptr null, ptr null, i32 0)
  %load.fine = icmp eq i32 %load.result, 0
  br i1 %load.fine, label %keep, label %end
keep:
  %fresh = load ptr, ptr %at
  store atomic ptr %fresh, ptr @SYMBOL_library release, align 8
  br label %look
look:
  %library = phi ptr [ %loaded, %first ], [ %fresh, %keep ]
  %name = load ptr, ptr %name.at
  %get.kernel = call ptr @find(i64 6, ptr @name.6)
  %look.result = call i32 %get.kernel(ptr %at, ptr %library, ptr %name)
  %look.fine = icmp eq i32 %look.result, 0
  br i1 %look.fine, label %note, label %end
note:
  %found = load ptr, ptr %at
  store atomic ptr %found, ptr %record release, align 8
  br label %bind
bind:
  %kernel = phi ptr [ %known, %start ], [ %found, %note ]
  %get.function = call ptr @find(i64 7, ptr @name.7)
  %bind.result = call i32 %get.function(ptr %at, ptr %kernel)
  %bind.fine = icmp eq i32 %bind.result, 0
  br i1 %bind.fine, label %size, label %end
size:
  %function = load ptr, ptr %at
  %large = icmp ugt i32 %shared, 49152 ; more than this must be asked for
  br i1 %large, label %ask, label %launch
ask:
  %set = call ptr @find(i64 8, ptr @name.8)
  %ask.result = call i32 %set(ptr %function, i32 8, i32 %shared) ; MAX_DYNAMIC_SHARED_SIZE_BYTES
  %ask.fine = icmp eq i32 %ask.result, 0
  br i1 %ask.fine, label %launch, label %end
launch:
  %blocks = trunc i64 %grid to i32
  %run = call ptr @find(i64 9, ptr @name.9)
  %run.result = call i32 %run(ptr %function, i32 %blocks, i32 1, i32 1, i32 %threads, i32 1, i32 1, i32 %shared, ptr %stream, ptr %parameters, ptr null)
  br label %end
end:
  %result = phi i32 [ %load.result, %load ], [ %look.result, %look ], [ %bind.result, %bind ], [ %ask.result, %ask ], [ %run.result, %launch ]
  %status = call i32 @status(i32 %result)
  ret i32 %status
}
