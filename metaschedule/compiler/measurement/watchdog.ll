; Stops a kernel in mid-run and leaves the process fit for the next one. See `watchdog.py`.
;
; This stands between a kernel and the pool. A thread holds a lane while it runs the kernel's own
; code, which takes no lock and owns nothing, and only then does the timer's signal make it jump
; out. So the pool sees every task return, and the caller leaves only between two launches.

; the kernel, the pool's session, the deadline in nanoseconds, and whether it has passed
%Watchdog = type { ptr, ptr, i64, i64 }
; the thread that holds it or 0, and a jmp_buf. The first is the entry's, the others the tasks'.
%Lane = type { i64, [63 x i64] }

@watchdog = global %Watchdog zeroinitializer, align 128
@lanes = internal global [257 x %Lane] zeroinitializer, align 128

declare void @_longjmp(ptr, i32) noreturn
declare i32 @_setjmp(ptr) returns_twice
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_kill(i64, i32)
declare i64 @pthread_self()

define i32 @watchdog_entry(ptr %session, ptr %slots) nounwind {
start:
  %own = alloca { ptr, ptr }
  %launch.at = getelementptr ptr, ptr %own, i64 1
  store ptr @reserve, ptr %own
  store ptr @launch, ptr %launch.at
  store ptr %session, ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 1)
  %jumped = call i32 @_setjmp(ptr getelementptr (%Lane, ptr @lanes, i64 0, i32 1)) returns_twice
  %fresh = icmp eq i32 %jumped, 0
  br i1 %fresh, label %run, label %stopped
run:
  %kernel = load ptr, ptr @watchdog
  call void @hold(ptr @lanes)
  %status = call i32 %kernel(ptr %own, ptr %slots)
  store atomic i64 0, ptr @lanes seq_cst, align 8
  ret i32 %status
stopped:
  ret i32 0
}

define internal ptr @reserve(ptr %own, i64 %bytes) nounwind {
  store atomic i64 0, ptr @lanes seq_cst, align 8
  %session = load ptr, ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 1)
  %reserve = load ptr, ptr %session
  %scratch = call ptr %reserve(ptr %session, i64 %bytes)
  call void @hold(ptr @lanes)
  ret ptr %scratch
}

define internal void @launch(ptr %own, ptr %task, ptr %frame, i64 %count, i64 %most) nounwind {
  store atomic i64 0, ptr @lanes seq_cst, align 8
  %job = alloca { ptr, ptr }
  %frame.at = getelementptr ptr, ptr %job, i64 1
  store ptr %task, ptr %job
  store ptr %frame, ptr %frame.at
  %session = load ptr, ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 1)
  %launch.at = getelementptr ptr, ptr %session, i64 1
  %launch = load ptr, ptr %launch.at
  call void %launch(ptr %session, ptr @task, ptr %job, i64 %count, i64 %most)
  call void @hold(ptr @lanes)
  ret void
}

define internal void @task(ptr %job, i64 %begin, i64 %end, i64 %thread) nounwind {
start:
  %number = add i64 %thread, 1
  %lane = getelementptr %Lane, ptr @lanes, i64 %number
  %buffer = getelementptr %Lane, ptr %lane, i64 0, i32 1
  %jumped = call i32 @_setjmp(ptr %buffer) returns_twice
  %fresh = icmp eq i32 %jumped, 0
  br i1 %fresh, label %run, label %stopped
run:
  %frame.at = getelementptr ptr, ptr %job, i64 1
  %task = load ptr, ptr %job
  %frame = load ptr, ptr %frame.at
  call void @hold(ptr %lane)
  call void %task(ptr %frame, i64 %begin, i64 %end, i64 %thread)
  store atomic i64 0, ptr %lane seq_cst, align 8
  ret void
stopped:
  ret void
}

; Either this sees that the deadline has passed, or the handler sees this thread in its lane.
define internal void @hold(ptr %lane) nounwind {
start:
  %self = call i64 @pthread_self()
  store atomic i64 %self, ptr %lane seq_cst, align 8
  %passed = load atomic i64, ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 3) seq_cst, align 8
  %early = icmp eq i64 %passed, 0
  br i1 %early, label %end, label %leave
leave:
  call void @leave(ptr %lane)
  unreachable
end:
  ret void
}

define internal void @leave(ptr %lane) nounwind noreturn {
  store atomic i64 0, ptr %lane seq_cst, align 8
  %buffer = getelementptr %Lane, ptr %lane, i64 0, i32 1
  call void @_longjmp(ptr %buffer, i32 1)
  unreachable
}

; The first thread to get the signal passes it on. One that comes from an earlier run is ignored.
define void @watchdog_handler(i32 %signal) nounwind {
start:
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time) ; CLOCK_MONOTONIC
  %rest.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %deadline = load atomic i64, ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 2) seq_cst, align 8
  %early = icmp slt i64 %now, %deadline
  br i1 %early, label %end, label %late
late:
  %known = atomicrmw xchg ptr getelementptr (%Watchdog, ptr @watchdog, i64 0, i32 3), i64 1 seq_cst
  %first = icmp eq i64 %known, 0
  %self = call i64 @pthread_self()
  br label %look
look:
  %i = phi i64 [ 0, %late ], [ %i.next, %next ]
  %mine = phi ptr [ null, %late ], [ %found, %next ]
  %lane = getelementptr %Lane, ptr @lanes, i64 %i
  %holder = load atomic i64, ptr %lane seq_cst, align 8
  %own = icmp eq i64 %holder, %self
  %found = select i1 %own, ptr %lane, ptr %mine
  %held = icmp ne i64 %holder, 0
  %others = xor i1 %held, %own
  %tell = and i1 %first, %others
  br i1 %tell, label %pass, label %next
pass:
  call i32 @pthread_kill(i64 %holder, i32 %signal)
  br label %next
next:
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, 257
  br i1 %more, label %look, label %decide
decide:
  %outside = icmp eq ptr %found, null
  br i1 %outside, label %end, label %leave
leave:
  call void @leave(ptr %found)
  unreachable
end:
  ret void
}
