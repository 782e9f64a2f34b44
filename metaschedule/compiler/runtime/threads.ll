; The pool's threads. This continues `pool.ll`.
;
; One caller at a time owns the threads and the arena. A launch gives each thread a seat with a
; contiguous range, the same in every call, so that its data stays in its cache. A thread takes
; its range in shrinking chunks, then those of the others. The caller is thread 0, and at the end
; revokes the jobs that no one has started, so it never waits for a thread that is not running.

; state (0 idle, 1 posted, 2 running), asleep, next, end, semaphore; padded against false sharing
%Seat = type { i64, i64, i64, i64, [12 x i64] }
; task, frame, threads, smallest chunk, the caller's core, pin, microseconds to spin
%Job = type { ptr, ptr, i64, i64, i32, i64, i64, [9 x i64] }
%Cores = type [16 x i64]

@seats = internal global [256 x %Seat] zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)

define internal void @launch.alone(ptr %session, ptr %task, ptr %frame, i64 %count, i64 %most) nounwind {
start:
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %run, label %end
run:
  call void %task(ptr %frame, i64 0, i64 %count, i64 0)
  br label %end
end:
  ret void
}

define internal void @launch(ptr %session, ptr %task, ptr %frame, i64 %count, i64 %most) nounwind {
start:
  %useful = call i64 @llvm.smin.i64(i64 %most, i64 %count)
  %threads = call i64 @llvm.smin.i64(i64 %useful, i64 256)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %describe, label %alone
alone:
  call void @launch.alone(ptr %session, ptr %task, ptr %frame, i64 %count, i64 1)
  ret void
describe:
  %options.at = getelementptr %Session, ptr %session, i64 0, i32 2
  %options = load ptr, ptr %options.at
  %spin.at = getelementptr %Options, ptr %options, i64 0, i32 1
  %pin = load i64, ptr %options
  %spin = load i64, ptr %spin.at
  %core = call i32 @sched_getcpu()
  %share = udiv i64 %count, %threads
  %sixteenth = lshr i64 %share, 4
  %grain = add i64 %sixteenth, 1
  store ptr %task, ptr @job
  store ptr %frame, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store i64 %threads, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store i64 %grain, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  store atomic i32 %core, ptr getelementptr (%Job, ptr @job, i64 0, i32 4) monotonic, align 4
  store atomic i64 %pin, ptr getelementptr (%Job, ptr @job, i64 0, i32 5) monotonic, align 8
  store atomic i64 %spin, ptr getelementptr (%Job, ptr @job, i64 0, i32 6) monotonic, align 8
  call void @hire(i64 %threads)
  %extra = urem i64 %count, %threads
  br label %deal
deal: ; the caller starts first, so the longer ranges go to the first seats
  %d = phi i64 [ 0, %describe ], [ %d.next, %deal ]
  %low = phi i64 [ 0, %describe ], [ %high, %deal ]
  %longer = icmp ult i64 %d, %extra
  %one = zext i1 %longer to i64
  %length = add i64 %share, %one
  %high = add i64 %low, %length
  %next.at = getelementptr %Seat, ptr @seats, i64 %d, i32 2
  %end.at = getelementptr %Seat, ptr @seats, i64 %d, i32 3
  store atomic i64 %low, ptr %next.at monotonic, align 8
  store i64 %high, ptr %end.at
  %d.next = add i64 %d, 1
  %dealt = icmp eq i64 %d.next, %threads
  br i1 %dealt, label %post, label %deal
post:
  %p = phi i64 [ 1, %deal ], [ %p.next, %posted ]
  %state.at = getelementptr %Seat, ptr @seats, i64 %p, i32 0
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %p, i32 1
  store atomic i64 1, ptr %state.at seq_cst, align 8
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %posted, label %wake
wake:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  %semaphore = getelementptr %Seat, ptr @seats, i64 %p, i32 4
  call i32 @sem_post(ptr %semaphore)
  br label %posted
posted:
  %p.next = add i64 %p, 1
  %all = icmp eq i64 %p.next, %threads
  br i1 %all, label %work, label %post
work:
  call void @work(i64 0)
  br label %collect
collect:
  %c = phi i64 [ 1, %work ], [ %c.next, %collect ]
  %seat = getelementptr %Seat, ptr @seats, i64 %c
  call void @dismiss(ptr %seat)
  %c.next = add i64 %c, 1
  %collected = icmp eq i64 %c.next, %threads
  br i1 %collected, label %end, label %collect
end:
  ret void
}

; Start the threads that are missing. If one cannot start, the others take its ranges.
define internal void @hire(i64 %threads) nounwind {
start:
  %handle = alloca i64
  %hired.at = getelementptr %Pool, ptr @pool, i64 0, i32 2
  br label %test
test:
  %hired = load i64, ptr %hired.at
  %short = icmp slt i64 %hired, %threads
  br i1 %short, label %one, label %end
one:
  %seat = getelementptr %Seat, ptr @seats, i64 %hired
  %semaphore = getelementptr %Seat, ptr %seat, i64 0, i32 4
  store %Seat zeroinitializer, ptr %seat
  call i32 @sem_init(ptr %semaphore, i32 0, i32 0)
  %number = inttoptr i64 %hired to ptr
  call i32 @pthread_create(ptr %handle, ptr null, ptr @serve, ptr %number)
  %more = add i64 %hired, 1
  store i64 %more, ptr %hired.at
  br label %test
end:
  ret void
}

; Revoke a seat's job, or wait for its last chunk. A long wait offers the core to other threads.
define internal void @dismiss(ptr %seat) nounwind {
start:
  br label %look
look:
  %spins = phi i64 [ 0, %start ], [ %more, %revoke ], [ %more, %wait ], [ 0, %yield ]
  %more = add i64 %spins, 1
  %state = load atomic i64, ptr %seat acquire, align 8
  switch i64 %state, label %wait [ i64 0, label %end  i64 1, label %revoke ]
revoke:
  cmpxchg ptr %seat, i64 1, i64 0 acquire acquire
  br label %look
wait:
  call void @relax()
  %long = icmp ugt i64 %spins, 2048
  br i1 %long, label %yield, label %look
yield:
  call i32 @sched_yield()
  br label %look
end:
  ret void
}

; Take chunks from each seat in turn, beginning with this thread's own: half of what is left.
define internal void @work(i64 %thread) nounwind {
start:
  %task = load ptr, ptr @job
  %frame = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  %threads = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %grain = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  br label %visit
visit:
  %seat = phi i64 [ %thread, %start ], [ %following, %empty ]
  %next.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 2
  %end.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 3
  %end = load i64, ptr %end.at
  br label %look
look:
  %begin = load atomic i64, ptr %next.at monotonic, align 8
  %left = sub i64 %end, %begin
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %empty
claim:
  %half = lshr i64 %left, 1
  %wanted = call i64 @llvm.smax.i64(i64 %half, i64 %grain)
  %length = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %stop = add i64 %begin, %length
  %swap = cmpxchg ptr %next.at, i64 %begin, i64 %stop monotonic monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  call void %task(ptr %frame, i64 %begin, i64 %stop, i64 %thread)
  br label %look
empty:
  %after = add i64 %seat, 1
  %wraps = icmp eq i64 %after, %threads
  %following = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %following, %thread
  br i1 %round, label %done, label %visit
done:
  ret void
}

; A pool thread: run what is posted; spin for a while; sleep.
define internal ptr @serve(ptr %number) nounwind {
start:
  %allowed = alloca %Cores
  %pinned = alloca i64
  store i64 0, ptr %pinned
  store %Cores zeroinitializer, ptr %allowed
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %thread = ptrtoint ptr %number to i64
  %seat = getelementptr %Seat, ptr @seats, i64 %thread
  %asleep.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %semaphore = getelementptr %Seat, ptr %seat, i64 0, i32 4
  br label %idle
idle:
  call void @place(i64 %thread, ptr %allowed, ptr %pinned)
  %since = call i64 @now()
  br label %look
look:
  %spins = phi i8 [ 0, %idle ], [ %more, %spin ], [ 0, %accept ], [ 0, %clock ]
  %state = load atomic i64, ptr %seat monotonic, align 8
  %posted = icmp eq i64 %state, 1
  br i1 %posted, label %accept, label %spin
accept:
  %swap = cmpxchg ptr %seat, i64 1, i64 2 acquire monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  call void @work(i64 %thread)
  store atomic i64 0, ptr %seat release, align 8
  br label %idle
spin:
  call void @relax()
  %more = add i8 %spins, 1
  %wrapped = icmp eq i8 %more, 0
  br i1 %wrapped, label %clock, label %look
clock:
  %time = call i64 @now()
  %nanoseconds = sub i64 %time, %since
  %waited = udiv i64 %nanoseconds, 1000
  %limit = load atomic i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 6) monotonic, align 8
  %patient = icmp ult i64 %waited, %limit
  br i1 %patient, label %look, label %doze
doze: ; either this sees the post, or the caller sees this asleep
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %last = load atomic i64, ptr %seat seq_cst, align 8
  %late = icmp eq i64 %last, 1
  br i1 %late, label %woken, label %sleep
sleep:
  call i32 @sem_wait(ptr %semaphore)
  br label %woken
woken:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  br label %idle
}

; Follow a change of the pin option. Unpinned, leave the caller's core: Linux often wakes a thread
; where its waker runs, and takes milliseconds to move it.
define internal void @place(i64 %thread, ptr %allowed, ptr %pinned) nounwind {
start:
  %before = alloca %Cores
  %cores = alloca %Cores
  %pin = load atomic i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 5) monotonic, align 8
  %was = load i64, ptr %pinned
  %free = icmp eq i64 %pin, 0
  %same = icmp eq i64 %pin, %was
  br i1 %same, label %steady, label %change
change:
  store i64 %pin, ptr %pinned
  %all = load i1024, ptr %allowed, align 8
  br i1 %free, label %set, label %skip
skip: ; thread t takes the t-th allowed core, going round if there are too few
  %t = phi i64 [ 0, %change ], [ %t.next, %skip ]
  %left = phi i1024 [ %all, %change ], [ %refilled, %skip ]
  %below = sub i1024 %left, 1
  %rest = and i1024 %left, %below
  %lowest = xor i1024 %left, %rest
  %none = icmp eq i1024 %rest, 0
  %refilled = select i1 %none, i1024 %all, i1024 %rest
  %t.next = add i64 %t, 1
  %found = icmp eq i64 %t, %thread
  br i1 %found, label %set, label %skip
set:
  %chosen = phi i1024 [ %all, %change ], [ %lowest, %skip ]
  store i1024 %chosen, ptr %cores, align 8
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %cores)
  ret void
steady:
  %own = call i32 @sched_getcpu()
  %callers = load atomic i32, ptr getelementptr (%Job, ptr @job, i64 0, i32 4) monotonic, align 4
  %shared = icmp eq i32 %own, %callers
  %known = icmp ult i32 %own, 1024
  %crowded = and i1 %shared, %known
  %moves = and i1 %crowded, %free
  br i1 %moves, label %move, label %end
move:
  store %Cores zeroinitializer, ptr %before
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %before)
  call void @llvm.memcpy.p0.p0.i64(ptr %cores, ptr %before, i64 128, i1 false)
  %byte = lshr i32 %own, 3
  %byte.at = getelementptr i8, ptr %cores, i32 %byte
  %bit = trunc i32 %own to i8
  %others = call i8 @llvm.fshl.i8(i8 -2, i8 -2, i8 %bit)
  %bits = load i8, ptr %byte.at
  %cleared = and i8 %bits, %others
  store i8 %cleared, ptr %byte.at
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %cores)
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %before)
  br label %end
end:
  ret void
}
