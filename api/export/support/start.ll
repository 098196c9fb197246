; What an exported function does on its first call: it checks the CPU, counts the threads and joins the runtime.
; objects.py fills in the names in capitals, here and in the other files of this folder.

@start.once = internal global [2 x i64] [i64 $ONCE_INIT, i64 0] ; pthread_once_t
@start.status = internal global i32 0
@context = internal global [$CONTEXT_BYTES x i8] zeroinitializer, align 64

; Returns 0 once `context` is ready for the kernel.
define i32 @start() {
  call i32 @pthread_once(ptr @start.once, ptr @prepare_context)
  %status = load i32, ptr @start.status
  ret i32 %status
}

define void @prepare_context() {
entry:
  %supported = call i1 @cpu_is_supported()
  br i1 %supported, label %choose, label %done
choose:
  %fixed = icmp ne i64 $THREADS, 0
  br i1 %fixed, label %join, label %count
count:
  %default = call i64 @default_threads()
  %valid = icmp ne i64 %default, 0
  br i1 %valid, label %join, label %done
join:
  %threads = phi i64 [$THREADS, %choose], [%default, %count]
  store i64 %threads, ptr getelementptr (i8, ptr @context, i64 $THREADS_AT)
  %joined = call i32 @runtime(ptr @context)
  br label %done
done:
  %status = phi i32 [$UNSUPPORTED_CPU, %entry], [$BAD_THREAD_COUNT, %count], [%joined, %join]
  store i32 %status, ptr @start.status
  ret void
}
