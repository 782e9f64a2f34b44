; The way into a kernel: who owns the threads and the scratch arena, and the timing loop.
; `pool.py` makes one module of this file, `threads.ll`, and @relax for the target.

; pin, microseconds to spin, and null or a function that stands in for @reserve
%Options = type { i64, i64, ptr }
; What a kernel knows as its pool: reserve, launch; then its options, and scratch to free.
%Session = type { ptr, ptr, ptr, ptr }
; owner (a process id or 0), the process that the rest is valid in, seats with a thread, arena, size
%Pool = type { i32, i32, i64, ptr, i64, [12 x i64] }
; entry, slots, options, and what @metaschedule_time gave
%Call = type { ptr, ptr, ptr, i64 }

@pool = internal global %Pool zeroinitializer, align 128
@page = internal global ptr null ; holds the process id

declare ptr @aligned_alloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare void @free(ptr)
declare i32 @getpid()
declare i32 @madvise(ptr, i64, i32)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)

; Run a kernel, and give its status. The lock holds a process id, so that a child of fork can take
; it from a thread that it did not inherit.
define i32 @metaschedule_call(ptr %entry, ptr %slots, ptr %options) nounwind {
start:
  %session = alloca %Session
  %launch.at = getelementptr %Session, ptr %session, i64 0, i32 1
  %options.at = getelementptr %Session, ptr %session, i64 0, i32 2
  %scratch.at = getelementptr %Session, ptr %session, i64 0, i32 3
  store ptr %options, ptr %options.at
  %given.at = getelementptr %Options, ptr %options, i64 0, i32 2
  %given = load ptr, ptr %given.at
  %usual = icmp eq ptr %given, null
  %process = call i32 @process()
  %owner = atomicrmw xchg ptr @pool, i32 %process acquire
  %busy = icmp eq i32 %owner, %process
  br i1 %busy, label %alone, label %owned
alone:
  %private = select i1 %usual, ptr @reserve.alone, ptr %given
  store ptr %private, ptr %session
  store ptr @launch.alone, ptr %launch.at
  store ptr null, ptr %scratch.at
  %status.alone = call i32 %entry(ptr %session, ptr %slots)
  %scratch = load ptr, ptr %scratch.at
  call void @free(ptr %scratch)
  ret i32 %status.alone
owned:
  %valid.at = getelementptr %Pool, ptr @pool, i64 0, i32 1
  %valid = load i32, ptr %valid.at
  %same = icmp eq i32 %valid, %process
  br i1 %same, label %run, label %reset
reset:
  store i32 %process, ptr %valid.at
  store i64 1, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 2)
  store ptr null, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 3)
  store i64 -1, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 4)
  br label %run
run:
  %shared = select i1 %usual, ptr @reserve, ptr %given
  store ptr %shared, ptr %session
  store ptr @launch, ptr %launch.at
  %status = call i32 %entry(ptr %session, ptr %slots)
  store atomic i32 0, ptr @pool release, align 4
  ret i32 %status
}

; The nanoseconds that `number` calls take, or minus the status of one that fails.
define i64 @metaschedule_time(ptr %entry, ptr %slots, ptr %options, i64 %number) nounwind {
start:
  %began = call i64 @now()
  br label %again
again:
  %done = phi i64 [ 1, %start ], [ %more, %fine ]
  %status = call i32 @metaschedule_call(ptr %entry, ptr %slots, ptr %options)
  %zero = icmp eq i32 %status, 0
  br i1 %zero, label %fine, label %failed
fine:
  %more = add i64 %done, 1
  %enough = icmp sge i64 %done, %number
  br i1 %enough, label %end, label %again
failed:
  %wide = zext i32 %status to i64
  %minus = sub i64 0, %wide
  ret i64 %minus
end:
  %ended = call i64 @now()
  %taken = sub i64 %ended, %began
  ret i64 %taken
}

; Run and time calls in order, until one fails. Gives how many succeeded.
define i64 @metaschedule_run(ptr %calls, i64 %count) nounwind {
start:
  br label %test
test:
  %i = phi i64 [ 0, %start ], [ %next, %one ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %one, label %end
one:
  %entry.at = getelementptr %Call, ptr %calls, i64 %i, i32 0
  %slots.at = getelementptr %Call, ptr %calls, i64 %i, i32 1
  %options.at = getelementptr %Call, ptr %calls, i64 %i, i32 2
  %taken.at = getelementptr %Call, ptr %calls, i64 %i, i32 3
  %entry = load ptr, ptr %entry.at
  %slots = load ptr, ptr %slots.at
  %options = load ptr, ptr %options.at
  %taken = call i64 @metaschedule_time(ptr %entry, ptr %slots, ptr %options, i64 1)
  store i64 %taken, ptr %taken.at
  %next = add i64 %i, 1
  %failed = icmp slt i64 %taken, 0
  br i1 %failed, label %end, label %test
end:
  ret i64 %i
}

; The system call can take a fifth of a small kernel's time, so its result is kept in a page that
; a child of fork finds cleared. Where there is no such page, @page is -1.
define internal i32 @process() nounwind {
start:
  %page = load atomic ptr, ptr @page acquire, align 8
  %number = ptrtoint ptr %page to i64
  switch i64 %number, label %look [ i64 0, label %map  i64 -1, label %ask ]
map:
  %new = call ptr @mmap(ptr null, i64 4096, i32 3, i32 34, i32 -1, i64 0) ; private, anonymous
  %advice = call i32 @madvise(ptr %new, i64 4096, i32 18) ; MADV_WIPEONFORK
  %taken = icmp eq i32 %advice, 0
  %kept = select i1 %taken, ptr %new, ptr inttoptr (i64 -1 to ptr)
  store atomic ptr %kept, ptr @page release, align 8
  br label %ask
ask:
  %asked = call i32 @getpid()
  ret i32 %asked
look:
  %known = load atomic i32, ptr %page monotonic, align 4
  %cleared = icmp eq i32 %known, 0
  br i1 %cleared, label %note, label %give
note:
  %own = call i32 @getpid()
  store atomic i32 %own, ptr %page monotonic, align 4
  ret i32 %own
give:
  ret i32 %known
}

define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time) ; CLOCK_MONOTONIC
  %rest.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}

; The arena only grows. From 256 KiB on it asks for huge pages, whose contiguous addresses also
; spread a packed operand evenly over the sets of the L2 cache.
define internal ptr @reserve(ptr %session, i64 %bytes) nounwind {
start:
  %arena.at = getelementptr %Pool, ptr @pool, i64 0, i32 3
  %size.at = getelementptr %Pool, ptr @pool, i64 0, i32 4
  %arena = load ptr, ptr %arena.at
  %size = load i64, ptr %size.at
  %absurd = icmp ugt i64 %bytes, u0x1000000000000
  br i1 %absurd, label %refuse, label %compare
compare:
  %fits = icmp sle i64 %bytes, %size
  br i1 %fits, label %keep, label %grow
keep:
  ret ptr %arena
grow:
  call void @free(ptr %arena)
  %large = icmp sge i64 %bytes, 262144
  %page = select i1 %large, i64 2097152, i64 4096
  %mask = sub i64 %page, 1
  %last = or i64 %bytes, %mask
  %rounded = add i64 %last, 1
  %fresh = call ptr @aligned_alloc(i64 %page, i64 %rounded)
  %got = icmp ne ptr %fresh, null
  %now = select i1 %got, i64 %rounded, i64 -1
  store ptr %fresh, ptr %arena.at
  store i64 %now, ptr %size.at
  %huge = and i1 %large, %got
  br i1 %huge, label %advise, label %give
advise:
  call i32 @madvise(ptr %fresh, i64 %rounded, i32 14) ; MADV_HUGEPAGE
  br label %give
give:
  ret ptr %fresh
refuse:
  ret ptr null
}

define internal ptr @reserve.alone(ptr %session, i64 %bytes) nounwind {
  %capped = call i64 @llvm.umin.i64(i64 %bytes, i64 u0x4000000000000000)
  %last = or i64 %capped, 63
  %rounded = add i64 %last, 1
  %scratch = call ptr @aligned_alloc(i64 64, i64 %rounded)
  %scratch.at = getelementptr %Session, ptr %session, i64 0, i32 3
  store ptr %scratch, ptr %scratch.at
  ret ptr %scratch
}
