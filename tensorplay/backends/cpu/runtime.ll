; The native half of a run: an interpreter of command tables, and a pool of threads.
; commands.py writes the tables and runtime.py makes the pools. $pause is this processor's spin hint.

; A cache line for each thread, and the last for the pool's owner: whether it sleeps, a lock that is
; held except to wake it, and how many chunks of its share are unclaimed.
%Worker = type { i64, ptr, i64, [5 x i64] }

; Its owner publishes a job by setting each thread's count. Whoever lowers one has claimed a chunk,
; and the job cannot change until `finished` counts that chunk. A thread has the same share of every
; job, whose rows are then in its cache; after that it helps others, so none waits for one to wake.
%Pool = type {
  i64, i64, ptr, ptr, i64, [3 x i64],  ; 0 owned, 1 worker count, 2 acquire, 3 release, 4 spins
  ptr, i64, [6 x i64],                 ; 6 launch, 7 finished
  [0 x %Worker]                        ; 9
}

; opcode, length, kernel, tasks, chunks, scratch memory, each thread's bytes of that, and then the
; kernel's arguments
%Launch = type { i64, i64, ptr, i64, i64, ptr, i64, [0 x i64] }
; opcode, length, its End's position
%Begin = type { i64, i64, i64 }
; opcode, length, trips done, the body's position, its cost, trips, or else where to read them
%End = type { i64, i64, i64, i64, i64, i64, ptr }
; opcode, length, a C function, its check's number, its count of buffers, and then their addresses
; and its sizes
%Call = type { i64, i64, ptr, i64, i64, [0 x i64] }

declare i32 @sched_yield()
$declare_pause

; Run commands from position table[0], and return the position of the one that stopped the run.
; table[0] is then where to resume. table[1] is the pool, and table[2] the failure record.
define i64 @run(ptr %table, i64 %budget) nounwind {
entry:
  %start = load i64, ptr %table
  %pool.at = getelementptr i64, ptr %table, i64 1
  %pool = load ptr, ptr %pool.at
  %failure.at = getelementptr i64, ptr %table, i64 2
  br label %next

next:
  %here = phi i64 [%start, %entry], [%after, %launch], [%after, %call], [%end, %begin], [%after, %check], [%target, %jump]
  %fuel = phi i64 [%budget, %entry], [%fuel, %launch], [%fuel, %call], [%fuel, %begin], [%fuel, %check], [%fuel.left, %jump]
  %command = getelementptr i64, ptr %table, i64 %here
  %opcode = load i64, ptr %command
  %length.at = getelementptr i64, ptr %command, i64 1
  %length = load i64, ptr %length.at
  %after = add i64 %here, %length
  %failure = load i64, ptr %failure.at
  %failed = icmp ne i64 %failure, 0
  switch i64 %opcode, label %leave [i64 0, label %launch
                                    i64 1, label %begin
                                    i64 2, label %jump
                                    i64 3, label %check
                                    i64 5, label %guard]

launch:
  call void @launch(ptr %pool, ptr %command)
  br label %next

; A C function may not be safe on what follows from a failed check. Nor can it merely be skipped:
; the kernels after it trust what it writes, such as LAPACK's pivots.
guard:
  br i1 %failed, label %leave, label %call

call:
  call void @call(ptr %command, ptr %failure.at)
  br label %next

begin:
  %end.at = getelementptr %Begin, ptr %command, i64 0, i32 2
  %end = load i64, ptr %end.at
  %end.command = getelementptr i64, ptr %table, i64 %end
  %counter = getelementptr %End, ptr %end.command, i64 0, i32 2
  store i64 -1, ptr %counter
  br label %next

; A long loop returns now and then, so that Python can see Ctrl-C.
jump:
  %done.at = getelementptr %End, ptr %command, i64 0, i32 2
  %before = load i64, ptr %done.at
  %done = add i64 %before, 1
  store i64 %done, ptr %done.at
  %fixed.at = getelementptr %End, ptr %command, i64 0, i32 5
  %varying.at.at = getelementptr %End, ptr %command, i64 0, i32 6
  %varying.at = load ptr, ptr %varying.at.at
  %is.fixed = icmp eq ptr %varying.at, null
  %trips.at = select i1 %is.fixed, ptr %fixed.at, ptr %varying.at
  %trips = load i64, ptr %trips.at
  %first.at = getelementptr %End, ptr %command, i64 0, i32 3
  %first = load i64, ptr %first.at
  %repeats = icmp slt i64 %done, %trips
  %target = select i1 %repeats, i64 %first, i64 %after
  %cost.at = getelementptr %End, ptr %command, i64 0, i32 4
  %cost = load i64, ptr %cost.at
  %fuel.left = sub i64 %fuel, %cost
  %spent = icmp slt i64 %fuel.left, 0
  %stops = or i1 %spent, %failed
  br i1 %stops, label %leave, label %next

check:
  br i1 %failed, label %leave, label %next

leave:
  %resume = phi i64 [%after, %next], [%target, %jump], [%after, %check], [%here, %guard]
  store i64 %resume, ptr %table
  ret i64 %here
}

; Call a C function, and record any result but 0 as the run's failure.
define internal void @call(ptr %call, ptr %failure.at) nounwind {
entry:
  %function.at = getelementptr %Call, ptr %call, i64 0, i32 2
  %function = load ptr, ptr %function.at
  %count.at = getelementptr %Call, ptr %call, i64 0, i32 4
  %count = load i64, ptr %count.at
  %buffers = getelementptr %Call, ptr %call, i64 0, i32 5
  %sizes = getelementptr i64, ptr %buffers, i64 %count
  %status = call i32 %function(ptr %buffers, ptr %sizes)
  %is.fine = icmp eq i32 %status, 0
  br i1 %is.fine, label %done, label %fail

fail:
  %check.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %check = load i64, ptr %check.at
  store i64 %check, ptr %failure.at
  %detail.at = getelementptr i64, ptr %failure.at, i64 1
  %detail = sext i32 %status to i64
  store i64 %detail, ptr %detail.at
  br label %done

done:
  ret void
}

; Run a kernel: alone if it is small or another run has the pool, and else shared with the workers.
define internal void @launch(ptr %pool, ptr %launch) nounwind {
entry:
  %chunks.at = getelementptr %Launch, ptr %launch, i64 0, i32 4
  %chunks = load i64, ptr %chunks.at
  %is.small = icmp eq i64 %chunks, 1
  br i1 %is.small, label %alone, label %try

try:
  %owned = atomicrmw xchg ptr %pool, i64 1 acquire
  %is.taken = icmp ne i64 %owned, 0
  br i1 %is.taken, label %alone, label %publish

alone:
  %tasks.at = getelementptr %Launch, ptr %launch, i64 0, i32 3
  %tasks = load i64, ptr %tasks.at
  call void @run_tasks(ptr %launch, i64 0, i64 %tasks, i64 0)
  ret void

publish:
  %job.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  store ptr %launch, ptr %job.at
  %finished.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  store atomic i64 0, ptr %finished.at monotonic, align 8
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count = load i64, ptr %count.at
  br label %share

share:
  %number = phi i64 [0, %publish], [%following, %share]
  %start = phi i64 [0, %publish], [%stop, %share]
  %following = add i64 %number, 1
  %stop = call i64 @share_end(ptr %pool, i64 %chunks, i64 %number)
  %length = sub i64 %stop, %start
  %unclaimed.at = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %number, i32 2
  store atomic i64 %length, ptr %unclaimed.at release, align 8
  %goes.on = icmp ult i64 %number, %count
  br i1 %goes.on, label %share, label %work

; Waking before every chunk also catches a worker that fell asleep just as the job appeared.
work:
  call void @wake(ptr %pool)
  %worked = call i1 @run_any_chunk(ptr %pool, i64 %count)
  br i1 %worked, label %work, label %wait

wait:
  %spins = phi i64 [0, %work], [%more, %spin]
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %is.done = icmp eq i64 %finished, %chunks
  br i1 %is.done, label %done, label %spin

spin:
  %more = call i64 @spin(i64 %spins)
  br label %wait

done:
  store atomic i64 0, ptr %pool release, align 8
  ret void
}

; One turn of a spin loop, which gives the count of turns so far. Now and then it lets another
; thread have the processor: other processes may have as many threads as there are processors too.
define internal i64 @spin(i64 %spins) nounwind {
entry:
  $pause
  %more = add i64 %spins, 1
  %phase = and i64 %more, 127
  %is.due = icmp eq i64 %phase, 0
  br i1 %is.due, label %yield, label %done

yield:
  call i32 @sched_yield()
  br label %done

done:
  ret i64 %more
}

define internal void @run_tasks(ptr %launch, i64 %first, i64 %end, i64 %thread) nounwind {
  %kernel.at = getelementptr %Launch, ptr %launch, i64 0, i32 2
  %kernel = load ptr, ptr %kernel.at
  %all.scratch.at = getelementptr %Launch, ptr %launch, i64 0, i32 5
  %all.scratch = load ptr, ptr %all.scratch.at
  %pitch.at = getelementptr %Launch, ptr %launch, i64 0, i32 6
  %pitch = load i64, ptr %pitch.at
  %offset = mul i64 %thread, %pitch
  %scratch = getelementptr i8, ptr %all.scratch, i64 %offset
  %arguments = getelementptr %Launch, ptr %launch, i64 0, i32 7
  call void %kernel(ptr %arguments, ptr %scratch, i64 %first, i64 %end)
  ret void
}

; The chunk after the last of a thread's share.
define internal i64 @share_end(ptr %pool, i64 %chunks, i64 %number) nounwind {
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count = load i64, ptr %count.at
  %threads = add i64 %count, 1
  %shares = add i64 %number, 1
  %scaled = mul i64 %shares, %chunks
  %end = udiv i64 %scaled, %threads
  ret i64 %end
}

; Run a chunk of this thread's share, or else of the next that has one. False if none has.
define internal i1 @run_any_chunk(ptr %pool, i64 %own) nounwind {
entry:
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count = load i64, ptr %count.at
  br label %look

look:
  %number = phi i64 [%own, %entry], [%following, %look]
  %worked = call i1 @run_chunk(ptr %pool, i64 %number, i64 %own)
  %is.last = icmp eq i64 %number, %count
  %next = add i64 %number, 1
  %following = select i1 %is.last, i64 0, i64 %next
  %is.round = icmp eq i64 %following, %own
  %stops = or i1 %worked, %is.round
  br i1 %stops, label %done, label %look

done:
  ret i1 %worked
}

; Claim a chunk of thread `number`'s share, and run it as thread `own`. False if there is none.
define internal i1 @run_chunk(ptr %pool, i64 %number, i64 %own) nounwind {
entry:
  %unclaimed.at = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %number, i32 2
  br label %look

look:
  %unclaimed = load atomic i64, ptr %unclaimed.at monotonic, align 8
  %is.empty = icmp eq i64 %unclaimed, 0
  br i1 %is.empty, label %none, label %claim

claim:
  %fewer = sub i64 %unclaimed, 1
  %attempt = cmpxchg ptr %unclaimed.at, i64 %unclaimed, i64 %fewer acquire monotonic
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %run, label %look

run:
  %job.at = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %launch = load ptr, ptr %job.at
  %tasks.at = getelementptr %Launch, ptr %launch, i64 0, i32 3
  %tasks = load i64, ptr %tasks.at
  %chunks.at = getelementptr %Launch, ptr %launch, i64 0, i32 4
  %chunks = load i64, ptr %chunks.at
  %stop = call i64 @share_end(ptr %pool, i64 %chunks, i64 %number)
  %chunk = sub i64 %stop, %unclaimed
  %low = mul i64 %chunk, %tasks
  %high = add i64 %low, %tasks
  %first = udiv i64 %low, %chunks
  %end = udiv i64 %high, %chunks
  ; The owner has the first scratch, as it does when it works alone.
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count = load i64, ptr %count.at
  %thread = sub i64 %count, %own
  call void @run_tasks(ptr %launch, i64 %first, i64 %end, i64 %thread)
  %finished.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  atomicrmw add ptr %finished.at, i64 1 release
  ret i1 true

none:
  ret i1 false
}

; Wake every sleeping worker. Only the pool's owner calls this.
define internal void @wake(ptr %pool) nounwind {
entry:
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count = load i64, ptr %count.at
  %release.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %release = load ptr, ptr %release.at
  br label %look

look:
  %number = phi i64 [0, %entry], [%following, %next]
  %worker = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %number
  %sleeping = load atomic i64, ptr %worker seq_cst, align 8
  %is.asleep = icmp ne i64 %sleeping, 0
  br i1 %is.asleep, label %rouse, label %next

rouse:
  store atomic i64 0, ptr %worker seq_cst, align 8
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %lock = load ptr, ptr %lock.at
  call void %release(ptr %lock)
  br label %next

next:
  %following = add i64 %number, 1
  %goes.on = icmp ult i64 %following, %count
  br i1 %goes.on, label %look, label %done

done:
  ret void
}

; The life of a worker: sleep until woken, run chunks, and spin briefly when there are none. Only
; those below the pool's worker count are ever woken.
define void @work(ptr %pool, i64 %number) nounwind {
entry:
  %acquire.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %acquire = load ptr, ptr %acquire.at
  %worker = getelementptr %Pool, ptr %pool, i64 0, i32 9, i64 %number
  %lock.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %lock = load ptr, ptr %lock.at
  %most.spins.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %most.spins = load i64, ptr %most.spins.at
  br label %sleep

look:
  %spins = phi i64 [0, %help], [%more, %spin], [0, %sleep]
  %worked = call i1 @run_chunk(ptr %pool, i64 %number, i64 %number)
  br i1 %worked, label %help, label %spin

help:
  %helped = call i1 @run_any_chunk(ptr %pool, i64 %number)
  br i1 %helped, label %help, label %look

spin:
  %more = call i64 @spin(i64 %spins)
  %is.patient = icmp ult i64 %spins, %most.spins
  br i1 %is.patient, label %look, label %sleep

sleep:
  store atomic i64 1, ptr %worker seq_cst, align 8
  call i32 %acquire(ptr %lock, i32 1)
  br label %look
}
