lw.kernel "tail" version 1 {
  %x = lw.argument float32[100]
  %y = lw.result float32[100]
  lw.for %t = 0 to 7 {
    lw.tile %l < 16 vector {
      %v = lw.load %x[64 * %t + 4 * %l] if 16 * %t + %l < 100 : f32
      lw.store %v, %y[64 * %t + 4 * %l] if 16 * %t + %l < 100 : f32
    }
  }
}
// CHECK: lw.for %t = 0 to 6 {
// CHECK-NOT: {{ if }}
// CHECK: lw.store {{%[0-9]+}}, %y[64 * %t + 4 * %l] : f32
// CHECK: lw.load %x[4 * %l + 384] if %l < 4
// CHECK-NEXT: lw.store %{{[0-9]+}}, %y[4 * %l + 384] if %l < 4
// -----
// SIZES: 0, 1, 2, 3, 9
lw.kernel "borders" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n]
  %y = lw.result float32[%n]
  lw.for %i = 0 to %n {
    %left = lw.load %x[4 * %i - 4] if %i >= 1 : f32
    %right = lw.load %x[4 * %i + 4] if %i + 1 < %n : f32
    %s = arith.addf %left, %right : f32
    lw.store %s, %y[4 * %i] : f32
  }
}
// CHECK: lw.for %i = 0 to min(1, %n) {
// CHECK: lw.for %i = min(1, %n) to
// CHECK-NEXT: lw.load %x[4 * %i - 4] : f32
// CHECK-NEXT: lw.load %x[4 * %i + 4] : f32
// CHECK: lw.for {{.*}} to %n {
// CHECK: lw.load %x[4 * %i + 4] if %i < %n - 1
// -----
// The tail keeps only the copies that store something.
lw.kernel "fewer_copies" version 1 {
  %x = lw.argument float32[18]
  %y = lw.result float32[18]
  lw.for %t = 0 to 5 {
    lw.tile %u < 4 {
      %v = lw.load %x[16 * %t + 4 * %u] if 4 * %t + %u < 18 : f32
      lw.store %v, %y[16 * %t + 4 * %u] if 4 * %t + %u < 18 : f32
    }
  }
}
// CHECK: lw.for %t = 0 to 4 {
// CHECK-NEXT: lw.tile %u < 4 {
// CHECK: lw.tile %u < 2 {
// CHECK-NEXT: lw.load %x[4 * %u + 64] : f32
// -----
// SIZES: 0, 1, 2, 3, 9
// Whether the tail runs is known only at run time, but which iteration it is is known now.
lw.kernel "shared_tail" version 1 {
  %n = lw.size
  %x = lw.argument float32[40]
  %y = lw.argument float32[40] written
  lw.for %t = 0 to min(%n, 3) {
    lw.tile %l < 16 vector {
      %v = lw.load %x[64 * %t + 4 * %l] if 16 * %t + %l < 40 : f32
      lw.store %v, %y[64 * %t + 4 * %l] if 16 * %t + %l < 40 : f32
    }
  }
}
// CHECK: lw.for %t = 2 to
// CHECK: lw.load %x[4 * %l + 128] if %l < 8
// -----
lw.kernel "clamped_borders" version 1 {
  %x = lw.argument float32[64]
  %y = lw.result float32[64]
  lw.for %t = 0 to 8 {
    lw.tile %l < 8 vector {
      %a = lw.load %x[4 * max(8 * %t + %l - 1, 0)] : f32
      %b = lw.load %x[4 * min(8 * %t + %l + 1, 63)] : f32
      %s = arith.addf %a, %b : f32
      lw.store %s, %y[32 * %t + 4 * %l] : f32
    }
  }
}
// CHECK: lw.load %x[4 * max(%l - 1, 0)]
// CHECK: lw.for %t = 1 to 7
// CHECK-NEXT: lw.tile
// CHECK-NEXT: lw.load %x[32 * %t + 4 * %l - 4]
// CHECK-NEXT: lw.load %x[32 * %t + 4 * %l + 4]
// CHECK: lw.load %x[4 * min(%l + 57, 63)]
