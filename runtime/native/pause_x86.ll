; What the thread pool needs of an x86 processor.

define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}

; Workers take the caller's rounding and flushing modes, or a result would depend on which thread computed it.
define internal void @save_float_mode(ptr %mode) {
  call void @llvm.x86.sse.stmxcsr(ptr %mode)
  ret void
}

define internal void @load_float_mode(ptr %mode) {
  call void @llvm.x86.sse.ldmxcsr(ptr %mode)
  ret void
}
