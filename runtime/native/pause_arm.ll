; What the thread pool needs of an AArch64 processor.

define internal void @relax() {
  fence seq_cst
  ret void
}

; Workers take the caller's rounding and flushing modes, or a result would depend on which thread computed it.
define internal void @save_float_mode(ptr %mode) {
  %control = call i64 @llvm.aarch64.get.fpcr()
  store i64 %control, ptr %mode
  ret void
}

define internal void @load_float_mode(ptr %mode) {
  %control = load i64, ptr %mode
  call void @llvm.aarch64.set.fpcr(i64 %control)
  ret void
}
