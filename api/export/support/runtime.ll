; The one way into the thread pool and the scratch memory. Every exported object has a copy of them, and the linker
; sends all objects to the same `runtime`, so that a program has one set of workers.

@runtime.once = internal global [2 x i64] [i64 $ONCE_INIT, i64 0]
@runtime.status = internal global i32 0

declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)

define weak_odr i32 @runtime(ptr %context) {
  call i32 @pthread_once(ptr @runtime.once, ptr @prepare_runtime)
  %run_parallel.at = getelementptr i8, ptr %context, i64 $RUN_PARALLEL_AT
  %allocate.at = getelementptr i8, ptr %context, i64 $ALLOCATE_AT
  %release.at = getelementptr i8, ptr %context, i64 $RELEASE_AT
  store ptr @run_parallel, ptr %run_parallel.at
  store ptr @allocate, ptr %allocate.at
  store ptr @release, ptr %release.at
  %status = load i32, ptr @runtime.status
  ret i32 %status
}

define internal void @prepare_runtime() {
  %no.key = call i32 @prepare_scratch()
  %no.handler = call i32 @pthread_atfork(ptr null, ptr null, ptr @forget_workers)
  %errors = or i32 %no.key, %no.handler
  %failed = icmp ne i32 %errors, 0
  %status = select i1 %failed, i32 $OUT_OF_MEMORY, i32 0
  store i32 %status, ptr @runtime.status
  ret void
}
