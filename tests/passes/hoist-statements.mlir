// CHECK: lw.store {{.*}}, %doubled
// CHECK: lw.range
// CHECK-NOT: %w[
// CHECK: lw.store {{.*}}, %h
lw.kernel "the_same_scratch_in_every_step" version 1 {
  %w = lw.argument float32[8] constant
  %h = lw.argument float32[8] written
  %doubled = lw.alloc float32[8]
  lw.range %t = 0 to 3 {
    lw.loop %i < 8 {
      %x = lw.load %w[4 * %i] : f32
      %y = arith.addf %x, %x : f32
      lw.store %y, %doubled[4 * %i] : f32
    }
    lw.loop %j < 8 {
      %d = lw.load %doubled[4 * %j] : f32
      %old = lw.load %h[4 * %j] : f32
      %new = arith.addf %old, %d : f32
      lw.store %new, %h[4 * %j] : f32
    }
  }
}
// -----
// CHECK: lw.range
// CHECK: lw.store {{.*}}, %doubled
lw.kernel "scratch_that_follows_the_steps" version 1 {
  %h = lw.argument float32[8] written
  %doubled = lw.alloc float32[8]
  lw.range %t = 0 to 3 {
    lw.loop %i < 8 {
      %x = lw.load %h[4 * %i] : f32
      %y = arith.addf %x, %x : f32
      lw.store %y, %doubled[4 * %i] : f32
    }
    lw.loop %j < 8 {
      %d = lw.load %doubled[28 - 4 * %j] : f32
      lw.store %d, %h[4 * %j] : f32
    }
  }
}
// -----
// CHECK: lw.store {{.*}}, %apart
// CHECK: lw.range
// CHECK: lw.store {{.*}}, %overlapping
lw.kernel "only_an_unaliased_argument_is_read_early" version 1 {
  %w = lw.argument float32[8] unaliased
  %v = lw.argument float32[8]
  %h = lw.argument float32[8] written
  %apart = lw.alloc float32[8]
  %overlapping = lw.alloc float32[8]
  lw.range %t = 0 to 3 {
    lw.loop %i < 8 {
      %x = lw.load %w[4 * %i] : f32
      lw.store %x, %apart[4 * %i] : f32
    }
    lw.loop %k < 8 {
      %y = lw.load %v[4 * %k] : f32
      lw.store %y, %overlapping[4 * %k] : f32
    }
    lw.loop %j < 8 {
      %a = lw.load %apart[28 - 4 * %j] : f32
      %b = lw.load %overlapping[28 - 4 * %j] : f32
      %new = arith.addf %a, %b : f32
      lw.store %new, %h[4 * %j] : f32
    }
  }
}
