// Each strip computes the rows that it reads, with their halo.
// SCHEDULE: [lw.schedule.compute_at("t", "i", 4)]
lw.kernel "halo" version 1 {
  %x = lw.argument float32[18, 5]
  %y = lw.result float32[16, 5]
  %t = lw.alloc "t" float32[18, 5]
  lw.loop %p < 18, %q < 5 {
    %v = lw.read %x[%p, %q] : f32
    %s = arith.mulf %v, %v : f32
    lw.write %s, %t[%p, %q] : f32
  }
  lw.loop %i < 16, %j < 5 {
    %a = lw.read %t[%i, %j] : f32
    %b = lw.read %t[%i + 2, %j] : f32
    %s = arith.addf %a, %b : f32
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK: lw.range %task = 0 to 4 parallel {
// CHECK-NEXT: lw.alloc "t" float32[6, 5]
// CHECK-NEXT: lw.loop %p < 6, %q < 5 {
// CHECK-NEXT: lw.read %x[4 * %task + %p, %q]
// CHECK: lw.loop %i < 4, %j < 5 {
// CHECK-NEXT: lw.read %t[%i, %j]
// -----
// The strips of one task keep the rows that they share in a ring.
// SCHEDULE: [lw.schedule.compute_at("t", "i", 6, 2)]
// SIZES: 0, 1, 6, 13
lw.kernel "ring" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n + 2, 5]
  %y = lw.result float32[%n, 5]
  %t = lw.alloc "t" float32[%n + 2, 5]
  lw.loop %p < %n + 2, %q < 5 {
    %v = lw.read %x[%p, %q] : f32
    %s = arith.mulf %v, %v : f32
    lw.write %s, %t[%p, %q] : f32
  }
  lw.loop %i < %n, %j < 5 {
    %a = lw.read %t[%i, %j] : f32
    %b = lw.read %t[%i + 2, %j] : f32
    %s = arith.addf %a, %b : f32
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK: lw.alloc "t" float32[4, 5]
// CHECK-NEXT: lw.range %i_2 "i/2" = 3 * %task to
// CHECK: lw.write %1, %t[(2 * %i_2 + 2 * min(%i_2 - 3 * %task, 1) + %p) mod 4, %q]
// -----
// A sum along the axis is made in parts, one for each task.
// SCHEDULE: [lw.schedule.compute_at("t", "k", 8, 4)]
lw.kernel "parts" version 1 {
  %x = lw.argument float32[19, 5]
  %y = lw.result float32[5, 5]
  %t = lw.alloc "t" float32[19, 5]
  lw.loop %p < 19, %q < 5 {
    %v = lw.read %x[%p, %q] : f32
    %s = arith.mulf %v, %v : f32
    lw.write %s, %t[%p, %q] : f32
  }
  lw.loop %i < 5, %j < 5 {
    %s = lw.reduce addf %k < 19 : f32 {
      %a = lw.read %t[%k, %i] : f32
      %b = lw.read %x[%k, %j] : f32
      %m = arith.mulf %a, %b : f32
      lw.yield %m
    }
    lw.write %s, %y[%i, %j] : f32
  }
}
// CHECK: lw.alloc "partials" float32[3, 5, 5]
// CHECK: lw.range %task = 0 to 3 parallel {
// CHECK-NEXT: lw.alloc "t" float32[4, 5]
// CHECK: lw.reduce addf %task < 3
// -----
// An inlined stage gives zero outside its borders, as its read did.
// SCHEDULE: [lw.schedule.inline("t")]
lw.kernel "inlined" version 1 {
  %x = lw.argument float32[9]
  %y = lw.result float32[9]
  %t = lw.alloc "t" float32[9]
  %one = arith.constant 1.0 : f32
  lw.loop %p < 9 {
    %v = lw.read %x[%p] : f32
    %s = arith.addf %v, %one : f32
    lw.write %s, %t[%p] : f32
  }
  lw.loop %i < 9 {
    %a = lw.read %t[%i - 1] if %i >= 1 : f32
    lw.write %a, %y[%i] : f32
  }
}
// CHECK-NOT: lw.alloc
// CHECK: lw.read %x[%i - 1] if
// CHECK: arith.select
