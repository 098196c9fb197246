; What the thread pool needs of any other processor. Workers keep the floating-point modes that they started with.

define internal void @relax() {
  fence seq_cst
  ret void
}

define internal void @save_float_mode(ptr %mode) {
  ret void
}

define internal void @load_float_mode(ptr %mode) {
  ret void
}
