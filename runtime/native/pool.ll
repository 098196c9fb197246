; The thread pool. `run_shares` cuts a range into one share for each thread, posts a share to each
; worker's mailbox and runs the first itself. It then takes back any share that no worker has started, so
; it waits only for work in progress: a worker that is slow to wake, or could not be created, hangs nothing.
; One call owns the pool at a time. A call that finds it busy runs on its own thread.

%Mailbox = type {
  i32,        ; 0 state: 0 idle, 1 posted, 2 running
  i32,        ; 1 what the body returned
  ptr,        ; 2 body
  ptr,        ; 3 closure
  i64,        ; 4 begin
  i64,        ; 5 end
  [4 x i64],  ; 6 the caller's rounding and flushing modes: MXCSR, FPCR or a fenv_t
  [56 x i8],  ; 7 keeps what follows off the cache lines that every call writes
  i32,        ; 8 whether the worker sleeps
  [15 x i64], ; 9 pthread_mutex_t
  [16 x i64]  ; 10 pthread_cond_t
}

; One for each thread after the first, up to threads.MAX_THREADS.
@mailboxes = internal global [1023 x %Mailbox] zeroinitializer, align 128
@workers = internal global i64 0, align 128
@busy = internal global i32 0, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)

; The child of a fork has none of its parent's workers.
define void @forget_workers() {
  store i64 0, ptr @workers
  store i32 0, ptr @busy
  ret void
}

; Whether the mailbox reaches `wanted` within 16384 pauses, roughly half a millisecond.
; It yields now and then, because the thread that it waits for may need this core.
define internal i1 @spin_until(ptr %mailbox, i32 %wanted) {
entry:
  br label %look
look:
  %spins = phi i32 [0, %entry], [%next, %pause], [%next, %yield]
  %state = load atomic i32, ptr %mailbox acquire, align 4
  %reached = icmp eq i32 %state, %wanted
  %tired = icmp eq i32 %spins, 16384
  %stop = or i1 %reached, %tired
  br i1 %stop, label %done, label %pause
pause:
  call void @relax()
  %next = add i32 %spins, 1
  %phase = and i32 %next, 1023
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %yield, label %look
yield:
  call i32 @sched_yield()
  br label %look
done:
  ret i1 %reached
}

; Runs the posted share, unless another thread has claimed it.
define internal void @claim(ptr %mailbox) {
  %swap = cmpxchg ptr %mailbox, i32 1, i32 2 acquire monotonic
  %won = extractvalue {i32, i1} %swap, 1
  br i1 %won, label %run, label %done
run:
  %status.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %body.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %closure.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 3
  %begin.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 4
  %end.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 5
  %mode.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 6
  %body = load ptr, ptr %body.at
  %closure = load ptr, ptr %closure.at
  %begin = load i64, ptr %begin.at
  %end = load i64, ptr %end.at
  call void @load_float_mode(ptr %mode.at)
  %status = call i32 %body(ptr %closure, i64 %begin, i64 %end)
  store i32 %status, ptr %status.at
  store atomic i32 0, ptr %mailbox release, align 4
  br label %done
done:
  ret void
}

define internal ptr @work(ptr %mailbox) {
entry:
  %sleeping = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 8
  %mutex = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 9
  %condition = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 10
  br label %spin
spin:
  %posted = call i1 @spin_until(ptr %mailbox, i32 1)
  br i1 %posted, label %run, label %doze
run:
  call void @claim(ptr %mailbox)
  br label %spin
doze:
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 1, ptr %sleeping seq_cst, align 4
  %state = load atomic i32, ptr %mailbox seq_cst, align 4
  %just.posted = icmp eq i32 %state, 1
  br i1 %just.posted, label %rise, label %sleep
sleep:
  ; Spinning follows even if the caller has taken its share back, as more calls are likely.
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %rise
rise:
  store atomic i32 0, ptr %sleeping monotonic, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %spin
}

define internal void @start_workers(i64 %wanted) {
entry:
  %thread = alloca i64
  br label %count
count:
  %have = load i64, ptr @workers
  %enough = icmp sge i64 %have, %wanted
  br i1 %enough, label %done, label %start
start:
  %mailbox = getelementptr %Mailbox, ptr @mailboxes, i64 %have
  call void @llvm.memset.p0.i64(ptr %mailbox, i8 0, i64 384, i1 false)
  %mutex = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 9
  %condition = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 10
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %mailbox)
  %more = add i64 %have, 1
  store i64 %more, ptr @workers
  br label %count
done:
  ret void
}

define internal void @wake(ptr %mailbox) {
  %sleeping.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 8
  %sleeping = load atomic i32, ptr %sleeping.at monotonic, align 4
  %awake = icmp eq i32 %sleeping, 0
  br i1 %awake, label %done, label %signal
signal:
  %mutex = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 9
  %condition = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 10
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %done
done:
  ret void
}

; Sees a share to its end, and returns its status.
define internal i32 @collect(ptr %mailbox) {
entry:
  br label %wait
wait:
  %finished = call i1 @spin_until(ptr %mailbox, i32 0)
  br i1 %finished, label %done, label %nap
nap:
  call i32 @usleep(i32 50)
  br label %wait
done:
  %status.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %status = load i32, ptr %status.at
  ret i32 %status
}

define internal i32 @run_shares(ptr %body, ptr %closure, i64 %total, i64 %asked) {
entry:
  %useful = call i64 @llvm.smin.i64(i64 %asked, i64 %total)
  %threads = call i64 @llvm.smin.i64(i64 %useful, i64 1024)
  %helpers = sub i64 %threads, 1
  %several = icmp sgt i64 %helpers, 0
  br i1 %several, label %lock, label %alone
lock:
  %swap = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %locked = extractvalue {i32, i1} %swap, 1
  br i1 %locked, label %cut, label %alone
alone:
  %whole = call i32 %body(ptr %closure, i64 0, i64 %total)
  ret i32 %whole

cut:
  call void @start_workers(i64 %helpers)
  ; The first `longer` shares have one more iteration than the rest.
  %length = udiv i64 %total, %threads
  %longer = urem i64 %total, %threads
  %own.extra = call i64 @llvm.smin.i64(i64 %longer, i64 1)
  %own.end = add i64 %length, %own.extra
  br label %post
post:
  %p = phi i64 [0, %cut], [%share, %post]
  %begin = phi i64 [%own.end, %cut], [%end, %post]
  %share = add i64 %p, 1
  %is.longer = icmp ult i64 %share, %longer
  %extra = zext i1 %is.longer to i64
  %short.end = add i64 %begin, %length
  %end = add i64 %short.end, %extra
  %mailbox = getelementptr %Mailbox, ptr @mailboxes, i64 %p
  %body.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %closure.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 3
  %begin.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 4
  %end.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 5
  %mode.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 6
  call void @save_float_mode(ptr %mode.at)
  store ptr %body, ptr %body.at
  store ptr %closure, ptr %closure.at
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  store atomic i32 1, ptr %mailbox release, align 4
  %all.posted = icmp eq i64 %share, %helpers
  br i1 %all.posted, label %posted, label %post
posted:
  ; Either a dozing worker sees its share, or this thread sees that it sleeps.
  fence seq_cst
  br label %rouse
rouse:
  %w = phi i64 [0, %posted], [%w.next, %rouse]
  %sleeper = getelementptr %Mailbox, ptr @mailboxes, i64 %w
  call void @wake(ptr %sleeper)
  %w.next = add i64 %w, 1
  %all.awake = icmp eq i64 %w.next, %helpers
  br i1 %all.awake, label %own, label %rouse
own:
  %own.status = call i32 %body(ptr %closure, i64 0, i64 %own.end)
  br label %inspect

inspect:
  %t = phi i64 [0, %own], [%t.next, %inspected]
  %late = getelementptr %Mailbox, ptr @mailboxes, i64 %t
  %state = load atomic i32, ptr %late monotonic, align 4
  %unclaimed = icmp eq i32 %state, 1
  br i1 %unclaimed, label %take.back, label %inspected
take.back:
  call void @claim(ptr %late)
  br label %inspected
inspected:
  %t.next = add i64 %t, 1
  %all.claimed = icmp eq i64 %t.next, %helpers
  br i1 %all.claimed, label %join, label %inspect
join:
  %j = phi i64 [0, %inspected], [%j.next, %join]
  %so.far = phi i32 [%own.status, %inspected], [%status, %join]
  %running = getelementptr %Mailbox, ptr @mailboxes, i64 %j
  %returned = call i32 @collect(ptr %running)
  %status = or i32 %so.far, %returned
  %j.next = add i64 %j, 1
  %all.done = icmp eq i64 %j.next, %helpers
  br i1 %all.done, label %unlock, label %join
unlock:
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}
