; Run a GPU's functions on the CPU: one block after another, with a fiber for each thread.
;
; Each element that threads share has a history: who last wrote and read it, and when. Time is
; counted in barriers, so two accesses at one time could come in either order on a GPU. A race is
; therefore found whatever order the fibers run in.

; start, threads, bytes of shared memory and of a stack, buffers and their table, name
%Record = type { ptr, i64, i64, i64, i64, ptr, ptr }
; name, bytes of an element, and who could race on it: nobody, a block's threads, or all
%Buffer = type { ptr, i64, i64 }
; the writer (plus 1024 times the group of an asynchronous copy) and its time,
; the reader (or -1 for several) and its time
%History = type { i32, i32, i32, i32 }
; a thread's groups of copies: how many it has made and waited for, when it last waited, and for
; how many it had waited before that time
%Groups = type { i32, i32, i32, i32 }
; Room for any ucontext_t. It starts with flags, a link, and its stack's start, flags and size.
%Context = type { i64, ptr, ptr, i64, i64, [635 x i64] }

@SYMBOL_report = global [512 x i8] zeroinitializer
@emulator.thread = internal global i32 0
@emulator.block = internal global i32 0
@emulator.shared = internal global ptr null
@turn = internal global [8 x i64] zeroinitializer ; a mutex: one launch at a time has what follows
@record = internal global ptr null
@parameters = internal global ptr null
@sizes = internal global ptr null
@histories = internal global ptr null
@fibers = internal global ptr null
@scheduler = internal global %Context zeroinitializer, align 16
@time = internal global i32 0
@block.began = internal global i32 0
@place = internal global i32 0 ; where a fiber stopped: 0 at the end, below 0 at a warp's instruction
@round = internal global i64 0
@words = internal global [2 x [1024 x i32]] zeroinitializer
@groups = internal global [1024 x %Groups] zeroinitializer
@group = internal global i32 0 ; of the write at hand, if it is asynchronous
@failed = internal global i1 false

@where = private constant [50 x i8] c"in thread %d of block %d of the launch of '%.80s'\00"
@outside = private constant [54 x i8] c"an access out of bounds, at element %lld of '%.80s', \00"
@crooked = private constant [50 x i8] c"a misaligned access, at element %lld of '%.80s', \00"
@unwritten = private constant [64 x i8] c"a read of unwritten shared memory, at element %lld of '%.80s', \00"
@race = private constant [69 x i8] c"a race with another thread of the block on element %lld of '%.80s', \00"
@far.race = private constant [55 x i8] c"a race with another block on element %lld of '%.80s', \00"
@divergent = private constant [64 x i8] c"a divergent barrier, which not all of a block's threads reach, \00"
@split.warp = private constant [68 x i8] c"a divergent warp, at an instruction that needs all of its threads, \00"
@in.flight = private constant [80 x i8] c"an asynchronous copy that has not been waited for, at element %lld of '%.80s', \00"

declare i32 @getcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @swapcontext(ptr, ptr)

; The device's memory is the CPU's, and `pool` is the CPU's too.
define internal ptr @gpu.reserve(ptr %pool, i64 %bytes) nounwind {
  %reserve = load ptr, ptr %pool
  %scratch = call ptr %reserve(ptr %pool, i64 %bytes)
  ret ptr %scratch
}

define internal i32 @gpu.refusal() nounwind {
  ret i32 1 ; out of memory
}

define internal void @gpu.release(ptr %pool, ptr %scratch) nounwind {
  ret void
}

define internal i32 @gpu.clear(ptr %pool, ptr %cell) nounwind {
  store i32 0, ptr %cell
  ret i32 0
}

define internal i32 @gpu.status(ptr %pool, ptr %cell) nounwind {
  %status = load i32, ptr %cell
  ret i32 %status
}

; `sizes` has the bytes of each buffer. One mapping holds the fibers, their stacks, the shared
; memory and the histories, and only the pages that are touched take room.
define internal i32 @gpu.launch(ptr %pool, ptr %record, i64 %grid, ptr %parameters, ptr %sizes) nounwind {
start:
  %fields = load %Record, ptr %record
  %threads = extractvalue %Record %fields, 1
  %shared.bytes = extractvalue %Record %fields, 2
  %stack.bytes = extractvalue %Record %fields, 3
  %buffers = extractvalue %Record %fields, 4
  %table = extractvalue %Record %fields, 5
  %slots = add i64 %buffers, 1
  %starts = alloca i64, i64 %slots
  %each = add i64 %stack.bytes, 5120
  %shared.at = mul i64 %threads, %each
  %histories.at = add i64 %shared.at, %shared.bytes
  br label %count
count:
  %buffer = phi i64 [ 0, %start ], [ %next.buffer, %add ]
  %total = phi i64 [ %histories.at, %start ], [ %more, %add ]
  %counted = icmp eq i64 %buffer, %buffers
  br i1 %counted, label %map, label %add
add:
  %start.at = getelementptr i64, ptr %starts, i64 %buffer
  store i64 %total, ptr %start.at
  %about.at = getelementptr %Buffer, ptr %table, i64 %buffer
  %about = load %Buffer, ptr %about.at
  %item = extractvalue %Buffer %about, 1
  %rivals = extractvalue %Buffer %about, 2
  %size.at = getelementptr i64, ptr %sizes, i64 %buffer
  %size = load i64, ptr %size.at
  %elements = udiv i64 %size, %item
  %needed = shl i64 %elements, 4
  %watched = icmp ne i64 %rivals, 0
  %taken = select i1 %watched, i64 %needed, i64 0
  %more = add i64 %total, %taken
  %next.buffer = add i64 %buffer, 1
  br label %count
map:
  %memory = call ptr @mmap(ptr null, i64 %total, i32 3, i32 16418, i32 -1, i64 0) ; private, anonymous, not reserved
  %refused = icmp eq ptr %memory, inttoptr (i64 -1 to ptr)
  br i1 %refused, label %no.room, label %enter
no.room:
  ret i32 1
enter:
  call i32 @pthread_mutex_lock(ptr @turn)
  store ptr %record, ptr @record
  store ptr %parameters, ptr @parameters
  store ptr %sizes, ptr @sizes
  store ptr %starts, ptr @histories
  store ptr %memory, ptr @fibers
  %shared = getelementptr i8, ptr %memory, i64 %shared.at
  store ptr %shared, ptr @emulator.shared
  store i32 0, ptr @time
  store i32 0, ptr @group
  store i1 false, ptr @failed
  call void @make.fibers(ptr %memory, i64 %threads, i64 %stack.bytes)
  br label %next
next:
  %block = phi i64 [ 0, %enter ], [ %following, %next ]
  %number = trunc i64 %block to i32
  store i32 %number, ptr @emulator.block
  call void @run.block(ptr %memory, i64 %threads)
  %following = add i64 %block, 1
  %failed = load i1, ptr @failed
  %last = icmp eq i64 %following, %grid
  %done = or i1 %failed, %last
  br i1 %done, label %leave, label %next
leave:
  call i32 @pthread_mutex_unlock(ptr @turn)
  call i32 @munmap(ptr %memory, i64 %total)
  %status = select i1 %failed, i32 u0x2000000, i32 0
  ret i32 %status
}

define internal void @make.fibers(ptr %fibers, i64 %threads, i64 %stack.bytes) nounwind {
start:
  %stacks = getelementptr %Context, ptr %fibers, i64 %threads
  br label %one
one:
  %thread = phi i64 [ 0, %start ], [ %next, %one ]
  %fiber = getelementptr %Context, ptr %fibers, i64 %thread
  call i32 @getcontext(ptr %fiber)
  %offset = mul i64 %thread, %stack.bytes
  %stack = getelementptr i8, ptr %stacks, i64 %offset
  %stack.at = getelementptr %Context, ptr %fiber, i64 0, i32 2
  %size.at = getelementptr %Context, ptr %fiber, i64 0, i32 4
  store ptr %stack, ptr %stack.at
  store i64 %stack.bytes, ptr %size.at
  call void (ptr, ptr, i32, ...) @makecontext(ptr %fiber, ptr @live, i32 0)
  %next = add i64 %thread, 1
  %done = icmp eq i64 %next, %threads
  br i1 %done, label %end, label %one
end:
  ret void
}

; A fiber is the same thread of every block.
define internal void @live() nounwind {
start:
  %record = load ptr, ptr @record
  %function = load ptr, ptr %record
  %parameters = load ptr, ptr @parameters
  br label %again
again:
  %thread = load i32, ptr @emulator.thread
  %groups = getelementptr %Groups, ptr @groups, i32 %thread
  store %Groups zeroinitializer, ptr %groups
  call void %function(ptr %parameters)
  call void @emulator.wait(i32 0)
  br label %again
}

; In each round, every thread runs on to its next stop, which must be the same for all.
define internal void @run.block(ptr %fibers, i64 %threads) nounwind {
start:
  %before = load i32, ptr @time
  %began = add i32 %before, 1
  store i32 %began, ptr @time
  store i32 %began, ptr @block.began
  br label %resume
resume:
  %thread = phi i64 [ 0, %start ], [ %next, %agreed ], [ 0, %met ]
  %expected = phi i32 [ 0, %start ], [ %place, %agreed ], [ 0, %met ]
  %number = trunc i64 %thread to i32
  store i32 %number, ptr @emulator.thread
  %fiber = getelementptr %Context, ptr %fibers, i64 %thread
  call i32 @swapcontext(ptr @scheduler, ptr %fiber)
  %failed = load i1, ptr @failed
  br i1 %failed, label %end, label %compare
compare:
  %place = load i32, ptr @place
  %first = icmp eq i64 %thread, 0
  %same = icmp eq i32 %place, %expected
  %fine = or i1 %first, %same
  br i1 %fine, label %agreed, label %parted
parted:
  %either = or i32 %place, %expected
  %in.warp = icmp slt i32 %either, 0
  %fault = select i1 %in.warp, ptr @split.warp, ptr @divergent
  call void @report(ptr %fault, i64 0, ptr null)
  ret void
agreed:
  %next = add i64 %thread, 1
  %all = icmp eq i64 %next, %threads
  br i1 %all, label %met, label %resume
met:
  %round = load i64, ptr @round
  %other = xor i64 %round, 1
  store i64 %other, ptr @round
  %is.barrier = icmp sgt i32 %place, 0
  %passed = zext i1 %is.barrier to i32
  %time = load i32, ptr @time
  %later = add i32 %time, %passed
  store i32 %later, ptr @time
  %ended = icmp eq i32 %place, 0
  br i1 %ended, label %end, label %resume
end:
  ret void
}

define internal void @emulator.wait(i32 %place) nounwind {
  store i32 %place, ptr @place
  %fibers = load ptr, ptr @fibers
  %thread = load i32, ptr @emulator.thread
  %fiber = getelementptr %Context, ptr %fibers, i32 %thread
  call i32 @swapcontext(ptr %fiber, ptr @scheduler)
  ret void
}

; It orders no accesses to memory. Rounds take turns with two tables, since the first threads may
; offer their next words before the last have taken these.
define internal i32 @emulator.shuffle(i32 %place, i32 %mask, i32 %word, i32 %distance, i32 %last) nounwind {
  %round = load i64, ptr @round
  %thread = load i32, ptr @emulator.thread
  %own = getelementptr [1024 x i32], ptr @words, i64 %round, i32 %thread
  store i32 %word, ptr %own
  call void @emulator.wait(i32 %place)
  %partner = xor i32 %thread, %distance
  %theirs = getelementptr [1024 x i32], ptr @words, i64 %round, i32 %partner
  %taken = load i32, ptr %theirs
  ret i32 %taken
}

; Comes before each load and store, and does not return from a wrong one.
define internal void @emulator.access(i64 %buffer, ptr %first, ptr %at, i64 %align, i1 %writes) nounwind {
start:
  %record = load ptr, ptr @record
  %table.at = getelementptr %Record, ptr %record, i64 0, i32 5
  %table = load ptr, ptr %table.at
  %about.at = getelementptr %Buffer, ptr %table, i64 %buffer
  %about = load %Buffer, ptr %about.at
  %item = extractvalue %Buffer %about, 1
  %rivals = extractvalue %Buffer %about, 2
  %sizes = load ptr, ptr @sizes
  %size.at = getelementptr i64, ptr %sizes, i64 %buffer
  %size = load i64, ptr %size.at
  %low = ptrtoint ptr %first to i64
  %high = ptrtoint ptr %at to i64
  %offset = sub i64 %high, %low
  %shift = call i64 @llvm.cttz.i64(i64 %item, i1 true)
  %element = ashr i64 %offset, %shift
  %inside = icmp ult i64 %offset, %size
  br i1 %inside, label %within, label %wrong
within:
  %bits = sub i64 %align, 1
  %rest = and i64 %offset, %bits
  %aligned = icmp eq i64 %rest, 0
  br i1 %aligned, label %placed, label %wrong
placed:
  %watched = icmp ne i64 %rivals, 0
  br i1 %watched, label %recall, label %end
recall:
  %starts = load ptr, ptr @histories
  %start.at = getelementptr i64, ptr %starts, i64 %buffer
  %start.offset = load i64, ptr %start.at
  %memory = load ptr, ptr @fibers
  %histories = getelementptr i8, ptr %memory, i64 %start.offset
  %history.at = getelementptr %History, ptr %histories, i64 %element
  %history = load %History, ptr %history.at
  %signed = extractvalue %History %history, 0
  %writer = and i32 %signed, 1023
  %written = extractvalue %History %history, 1
  %reader = extractvalue %History %history, 2
  %read = extractvalue %History %history, 3
  %thread = load i32, ptr @emulator.thread
  %time = load i32, ptr @time
  %began = load i32, ptr @block.began
  %is.shared = icmp eq i64 %rivals, 1
  %reads = xor i1 %writes, true
  %not.here = icmp ult i32 %written, %began
  %shared.read = and i1 %is.shared, %reads
  %blank = and i1 %shared.read, %not.here
  br i1 %blank, label %wrong, label %other.blocks
other.blocks:
  %earlier = sub i32 %began, 1
  %written.less = sub i32 %written, 1 ; never, at time 0, becomes the latest
  %read.less = sub i32 %read, 1
  %written.far = icmp ult i32 %written.less, %earlier
  %read.far = icmp ult i32 %read.less, %earlier
  %overwrites.far = and i1 %read.far, %writes
  %any.far = or i1 %written.far, %overwrites.far
  %is.global = xor i1 %is.shared, true
  %far = and i1 %any.far, %is.global
  br i1 %far, label %wrong, label %arrival
arrival: ; a copy arrives for its thread at the wait, and for the others at the next barrier
  %group = lshr i32 %signed, 10
  %groups.at = getelementptr %Groups, ptr @groups, i32 %writer
  %groups = load %Groups, ptr %groups.at
  %waited = extractvalue %Groups %groups, 1
  %waited.at = extractvalue %Groups %groups, 2
  %waited.before = extractvalue %Groups %groups, 3
  %other.writer = icmp ne i32 %writer, %thread
  %waited.now = icmp eq i32 %waited.at, %time
  %unseen = and i1 %waited.now, %other.writer
  %arrived = select i1 %unseen, i32 %waited.before, i32 %waited
  %late = icmp ugt i32 %group, %arrived
  %here = xor i1 %not.here, true
  %pending = and i1 %late, %here
  br i1 %pending, label %wrong, label %other.threads
other.threads:
  %written.now = icmp eq i32 %written, %time
  %after.write = and i1 %written.now, %other.writer
  %read.now = icmp eq i32 %read, %time
  %other.reader = icmp ne i32 %reader, %thread
  %after.read = and i1 %read.now, %other.reader
  %overwrites = and i1 %after.read, %writes
  %near = or i1 %after.write, %overwrites
  br i1 %near, label %wrong, label %note
note:
  %column = select i1 %writes, i64 0, i64 2
  %who.at = getelementptr i32, ptr %history.at, i64 %column
  %when.at = getelementptr i32, ptr %who.at, i64 1
  %own.group = load i32, ptr @group
  %mark = shl i32 %own.group, 10
  %signature = or i32 %thread, %mark
  %who = select i1 %after.read, i32 -1, i32 %signature
  %kept = and i1 %read.far, %is.global ; another block's read still matters to later writes
  %when = select i1 %kept, i32 %read, i32 %time
  store i32 %who, ptr %who.at
  store i32 %when, ptr %when.at
  ret void
wrong:
  %fault = phi ptr [ @outside, %start ], [ @crooked, %within ], [ @unwritten, %recall ], [ @far.race, %other.blocks ], [ @in.flight, %arrival ], [ @race, %other.threads ]
  %name = extractvalue %Buffer %about, 0
  call void @report(ptr %fault, i64 %element, ptr %name)
  call void @emulator.wait(i32 0)
  unreachable
end:
  ret void
}

define internal void @report(ptr %fault, i64 %element, ptr %buffer) nounwind {
  store i1 true, ptr @failed
  %length = call i32 (ptr, i64, ptr, ...) @snprintf(ptr @SYMBOL_report, i64 256, ptr %fault, i64 %element, ptr %buffer)
  %rest = getelementptr i8, ptr @SYMBOL_report, i32 %length
  %thread = load i32, ptr @emulator.thread
  %block = load i32, ptr @emulator.block
  %record = load ptr, ptr @record
  %name.at = getelementptr %Record, ptr %record, i64 0, i32 6
  %name = load ptr, ptr %name.at
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %rest, i64 256, ptr @where, i32 %thread, i32 %block, ptr %name)
  ret void
}
