; Evens out a long job among threads that run at different speeds, as hybrid cores and shared hosts do.
; Each thread still starts on its own share, whose data its caches are likely to hold. It takes half of what is
; left of that share at a time, and then does the same for the next few shares.

%Job = type {
  ptr, ; 0 body
  ptr, ; 1 closure
  ptr, ; 2 a %Remainder for each share
  i64, ; 3 the number of shares
  i64  ; 4 the shortest piece
}
; Its next iteration and its end, on a cache line of their own.
%Remainder = type { i64, i64, [6 x i64] }

; Runs pieces of one share until none is left.
define internal i32 @drain(ptr %body, ptr %closure, ptr %remainder, i64 %shortest) {
entry:
  %end.at = getelementptr %Remainder, ptr %remainder, i64 0, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %status = phi i32 [0, %entry], [%status, %take], [%joined, %run]
  %begin = load atomic i64, ptr %remainder monotonic, align 8
  %left = sub i64 %end, %begin
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %take, label %done
take:
  %half = lshr i64 %left, 1
  %wanted = call i64 @llvm.smax.i64(i64 %half, i64 %shortest)
  %length = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %stop = add i64 %begin, %length
  %swap = cmpxchg ptr %remainder, i64 %begin, i64 %stop monotonic monotonic
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %run, label %look
run:
  %returned = call i32 %body(ptr %closure, i64 %begin, i64 %stop)
  %joined = or i32 %status, %returned
  br label %look
done:
  ret i32 %status
}

; A body for `run_shares` whose iterations are the shares. Looking at every other share would cost a miss for each.
define internal i32 @drain_and_help(ptr %job.at, i64 %first, i64 %last) {
entry:
  %job = load %Job, ptr %job.at
  %body = extractvalue %Job %job, 0
  %closure = extractvalue %Job %job, 1
  %remainders = extractvalue %Job %job, 2
  %shares = extractvalue %Job %job, 3
  %shortest = extractvalue %Job %job, 4
  %helped = add i64 %last, 4
  %round = add i64 %first, %shares
  %stop = call i64 @llvm.smin.i64(i64 %helped, i64 %round)
  br label %next
next:
  %s = phi i64 [%first, %entry], [%s.next, %next]
  %so.far = phi i32 [0, %entry], [%status, %next]
  %share = urem i64 %s, %shares
  %remainder = getelementptr %Remainder, ptr %remainders, i64 %share
  %returned = call i32 @drain(ptr %body, ptr %closure, ptr %remainder, i64 %shortest)
  %status = or i32 %so.far, %returned
  %s.next = add i64 %s, 1
  %finished = icmp eq i64 %s.next, %stop
  br i1 %finished, label %done, label %next
done:
  ret i32 %status
}

; `pieces` is the most that are worth handing out: at least `threads`, and at most `total`.
define i32 @run_parallel(ptr %context, ptr %body, ptr %closure, i64 %total, i64 %threads, i64 %pieces) {
  %status = call i32 @run_balanced(ptr @run_shares, ptr %body, ptr %closure, i64 %total, i64 %threads, i64 %pieces)
  ret i32 %status
}

define internal i32 @run_balanced(ptr %run_shares, ptr %body, ptr %closure, i64 %total, i64 %threads, i64 %pieces) {
entry:
  %job = alloca %Job
  %quarter = lshr i64 %pieces, 2
  %long = icmp sge i64 %quarter, %threads
  %fits.stack = icmp sle i64 %threads, 256
  %worth.it = and i1 %long, %fits.stack
  br i1 %worth.it, label %cut, label %whole.shares
whole.shares:
  %plain = tail call i32 %run_shares(ptr %body, ptr %closure, i64 %total, i64 %threads)
  ret i32 %plain
cut:
  %remainders = alloca %Remainder, i64 %threads, align 64
  %length = udiv i64 %total, %threads
  %longer = urem i64 %total, %threads
  br label %fill
fill:
  %s = phi i64 [0, %cut], [%s.next, %fill]
  %begin = phi i64 [0, %cut], [%end, %fill]
  %is.longer = icmp ult i64 %s, %longer
  %extra = zext i1 %is.longer to i64
  %short.end = add i64 %begin, %length
  %end = add i64 %short.end, %extra
  %begin.at = getelementptr %Remainder, ptr %remainders, i64 %s, i32 0
  %end.at = getelementptr %Remainder, ptr %remainders, i64 %s, i32 1
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  %s.next = add i64 %s, 1
  %filled = icmp eq i64 %s.next, %threads
  br i1 %filled, label %start, label %fill
start:
  %worthwhile = udiv i64 %total, %pieces
  %fine.enough = lshr i64 %length, 5
  %shortest = call i64 @llvm.smax.i64(i64 %worthwhile, i64 %fine.enough)
  %job.0 = insertvalue %Job poison, ptr %body, 0
  %job.1 = insertvalue %Job %job.0, ptr %closure, 1
  %job.2 = insertvalue %Job %job.1, ptr %remainders, 2
  %job.3 = insertvalue %Job %job.2, i64 %threads, 3
  %job.4 = insertvalue %Job %job.3, i64 %shortest, 4
  store %Job %job.4, ptr %job
  %status = call i32 %run_shares(ptr @drain_and_help, ptr %job, i64 %threads, i64 %threads)
  ret i32 %status
}
