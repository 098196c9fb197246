; Runs a job on another library's threads. Two pools that both spin between jobs would take each other's cores.

%Lender = type {
  ptr, ; 0 int parallel_for(begin, end, grain, void (*work)(begin, end, loan), loan)
  ptr  ; 1 int count_threads(unsigned *count)
}
%Loan = type {
  ptr,      ; 0 body
  ptr,      ; 1 closure
  i64,      ; 2 iterations
  i64,      ; 3 shares
  i32,      ; 4 what the bodies returned
  [4 x i64] ; 5 the caller's rounding and flushing modes
}

@lender.key = internal global i64 0

define i32 @prepare_borrowing() {
  %failure = call i32 @pthread_key_create(ptr @lender.key, ptr null)
  ret i32 %failure
}

; This thread's later calls run on the lender's threads, or on the pool if it is null. Returns the previous one.
define ptr @borrow_threads(ptr %lender) {
  %key = load i64, ptr @lender.key
  %previous = call ptr @pthread_getspecific(i64 %key)
  call i32 @pthread_setspecific(i64 %key, ptr %lender)
  ret ptr %previous
}

define internal void @run_loaned_shares(i64 %first, i64 %last, ptr %loan.at) {
  %own.mode = alloca [4 x i64]
  %terms = load {ptr, ptr, i64, i64}, ptr %loan.at
  %body = extractvalue {ptr, ptr, i64, i64} %terms, 0
  %closure = extractvalue {ptr, ptr, i64, i64} %terms, 1
  %total = extractvalue {ptr, ptr, i64, i64} %terms, 2
  %shares = extractvalue {ptr, ptr, i64, i64} %terms, 3
  %length = udiv i64 %total, %shares
  %longer = urem i64 %total, %shares
  %begin.even = mul i64 %first, %length
  %begin.extra = call i64 @llvm.smin.i64(i64 %first, i64 %longer)
  %begin = add i64 %begin.even, %begin.extra
  %end.even = mul i64 %last, %length
  %end.extra = call i64 @llvm.smin.i64(i64 %last, i64 %longer)
  %end = add i64 %end.even, %end.extra
  %status.at = getelementptr %Loan, ptr %loan.at, i64 0, i32 4
  %mode.at = getelementptr %Loan, ptr %loan.at, i64 0, i32 5
  call void @save_float_mode(ptr %own.mode)
  call void @load_float_mode(ptr %mode.at)
  %status = call i32 %body(ptr %closure, i64 %begin, i64 %end)
  call void @load_float_mode(ptr %own.mode)
  atomicrmw or ptr %status.at, i32 %status monotonic
  ret void
}

; Takes the place of `run_shares`.
define internal i32 @run_on_lender(ptr %body, ptr %closure, i64 %total, i64 %asked) {
entry:
  %loan = alloca %Loan
  %shares = call i64 @llvm.smin.i64(i64 %asked, i64 %total)
  %several = icmp sgt i64 %shares, 1
  br i1 %several, label %borrow, label %alone
alone:
  %whole = call i32 %body(ptr %closure, i64 0, i64 %total)
  ret i32 %whole
borrow:
  %loan.0 = insertvalue %Loan zeroinitializer, ptr %body, 0
  %loan.1 = insertvalue %Loan %loan.0, ptr %closure, 1
  %loan.2 = insertvalue %Loan %loan.1, i64 %total, 2
  %loan.3 = insertvalue %Loan %loan.2, i64 %shares, 3
  store %Loan %loan.3, ptr %loan
  %status.at = getelementptr %Loan, ptr %loan, i64 0, i32 4
  %mode.at = getelementptr %Loan, ptr %loan, i64 0, i32 5
  call void @save_float_mode(ptr %mode.at)
  %key = load i64, ptr @lender.key
  %lender = call ptr @pthread_getspecific(i64 %key)
  %parallel_for = load ptr, ptr %lender
  call i32 %parallel_for(i64 0, i64 %shares, i64 1, ptr @run_loaned_shares, ptr %loan)
  %status = load i32, ptr %status.at
  ret i32 %status
}

; `run_parallel`, for a thread that may have borrowed.
define i32 @run_parallel_anywhere(ptr %context, ptr %body, ptr %closure, i64 %total, i64 %threads, i64 %pieces) {
entry:
  %count.at = alloca i32
  %key = load i64, ptr @lender.key
  %lender = call ptr @pthread_getspecific(i64 %key)
  %none = icmp eq ptr %lender, null
  br i1 %none, label %own, label %borrowed
own:
  %status = call i32 @run_balanced(ptr @run_shares, ptr %body, ptr %closure, i64 %total, i64 %threads, i64 %pieces)
  ret i32 %status
borrowed:
  %count_threads.at = getelementptr %Lender, ptr %lender, i64 0, i32 1
  %count_threads = load ptr, ptr %count_threads.at
  store i32 1, ptr %count.at
  call i32 %count_threads(ptr %count.at)
  %count.int = load i32, ptr %count.at
  %count = zext i32 %count.int to i64
  %lent = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %outcome = call i32 @run_balanced(ptr @run_on_lender, ptr %body, ptr %closure, i64 %total, i64 %lent, i64 %pieces)
  ret i32 %outcome
}
