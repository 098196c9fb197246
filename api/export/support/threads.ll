; How many threads a call may use, as runtime/native/threads.py decides it in Python.

@own.setting = private constant [21 x i8] c"LANEWISE_NUM_THREADS\00"
@openmp.setting = private constant [16 x i8] c"OMP_NUM_THREADS\00"
@spaces = private constant [5 x i8] c" \09\0A\0D\00"
@nothing = private constant i8 0

declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i64 @strspn(ptr, ptr)

define ptr @setting(ptr %name) {
  %found = call ptr @getenv(ptr %name)
  %unset = icmp eq ptr %found, null
  %text = select i1 %unset, ptr @nothing, ptr %found
  ret ptr %text
}

define i1 @is_blank(ptr %text) {
  %length = call i64 @strspn(ptr %text, ptr @spaces)
  %next.at = getelementptr i8, ptr %text, i64 %length
  %next = load i8, ptr %next.at
  %blank = icmp eq i8 %next, 0
  ret i1 %blank
}

; A limit that is not positive is no limit.
define i64 @limited(i64 %count, i64 %limit) {
  %applies = icmp sgt i64 %limit, 0
  %least = call i64 @llvm.smin.i64(i64 %count, i64 %limit)
  %result = select i1 %applies, i64 %least, i64 %count
  ret i64 %result
}

; Returns 0 if LANEWISE_NUM_THREADS is bad.
define i64 @default_threads() {
entry:
  %rest.at = alloca ptr
  %own = call ptr @setting(ptr @own.setting)
  %unset = call i1 @is_blank(ptr %own)
  br i1 %unset, label %automatic, label %given
given:
  %asked = call i64 @strtol(ptr %own, ptr %rest.at, i32 10)
  %rest = load ptr, ptr %rest.at
  %whole = call i1 @is_blank(ptr %rest)
  %in.range = icmp ule i64 %asked, $MAX_THREADS
  %valid = and i1 %whole, %in.range
  %threads = select i1 %valid, i64 %asked, i64 0
  ret i64 %threads
automatic:
  %openmp = call ptr @setting(ptr @openmp.setting)
  %outermost = call i64 @strtol(ptr %openmp, ptr null, i32 10)
  %cpus = call i64 @usable_cpus()
  %some = call i64 @llvm.smax.i64(i64 %cpus, i64 1)
  %allowed = call i64 @limited(i64 %some, i64 %outermost)
  %most = call i64 @limited(i64 %allowed, i64 $MAX_THREADS)
  ret i64 %most
}
