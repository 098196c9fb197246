; What the thread pool needs of any other processor.

declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)

define internal void @relax() {
  fence seq_cst
  ret void
}

; Workers take the caller's rounding and flushing modes, or a result would depend on which thread computed it.
define internal void @save_float_mode(ptr %mode) {
  call i32 @fegetenv(ptr %mode)
  ret void
}

define internal void @load_float_mode(ptr %mode) {
  call i32 @fesetenv(ptr %mode)
  ret void
}
