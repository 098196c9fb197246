// Both ends are read before the loop writes anything, so an update in place adds once.
// SIZES: 0, 1, 2, 9
lw.kernel "update_in_place" version 1 {
  %n = lw.size
  %y = lw.argument float32[%n * 32 + 1] written
  lw.for %t = 0 to %n {
    lw.tile %c < 2 {
      %v = lw.load %y[128 * %t + 64 * %c + 4 * lane + 4] : vector<16xf32>
      %twice = arith.addf %v, %v : vector<16xf32>
      lw.store %twice, %y[128 * %t + 64 * %c + 4 * lane + 4] : vector<16xf32>
    }
  }
}
// CHECK: lw.load %y[4 * lane + 4]
// CHECK: lw.load %y[128 * %n + 4 * lane - 60]
// CHECK: %past = lw.misalignment %y[4] mod 64
// CHECK: lw.for %t = 0 to %n - 1
// CHECK: lw.store {{.*}}%past
// CHECK: lw.store {{.*}}%past
// CHECK: lw.store {{.*}} %y[4 * lane + 4]
// CHECK: lw.store {{.*}} %y[128 * %n + 4 * lane - 60]
// -----
lw.kernel "short_aligned_recurrent_and_lane_by_lane" version 1 {
  %x = lw.argument float32[1024]
  %y = lw.argument float32[1040] written
  %z = lw.result float32[1024]
  lw.for %t = 0 to 4 {
    %v = lw.load %x[64 * %t + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %t + 4 * lane] : vector<16xf32>
  }
  lw.for %t = 0 to 64 {
    %v = lw.load %x[64 * %t + 4 * lane] : vector<16xf32>
    lw.store %v, %z[64 * %t + 4 * lane] : vector<16xf32>
  }
  lw.for %t = 0 to 64 {
    %v = lw.load %y[64 * %t + 4 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %t + 4 * lane + 64] : vector<16xf32>
  }
  %row = lw.load %x[4 * lane] : vector<16xf32>
  lw.for %t = 0 to 64 {
    lw.store %row, %y[64 * %t + 4 * lane] : vector<16xf32>
  }
}
// CHECK: lw.kernel
// CHECK-NOT: lw.misalignment
