lw.kernel "tiles" version 1 {
  %x = lw.argument float32[100]
  %y = lw.result float32[100]
  lw.loop %i < 100 {lanes = 16, unroll = 2} {
    %v = lw.load %x[4 * %i] : f32
    lw.store %v, %y[4 * %i] : f32
  }
}
// CHECK: lw.for %i = 0 to 4 {
// CHECK-NEXT: lw.tile %i_copy < 2 {
// CHECK-NEXT: lw.tile %i_lane < 16 vector {
// CHECK-NEXT: lw.load {{.*}} if 32 * %i + 16 * %i_copy + %i_lane < 100
// CHECK-NEXT: lw.store {{.*}} if 32 * %i + 16 * %i_copy + %i_lane < 100
// -----
// SIZES: 0, 1, 64, 333
lw.kernel "threads_and_blocks" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n]
  %y = lw.result float32[%n]
  lw.loop %i < %n {blocks = [64], parallel = true} {
    %v = lw.load %x[4 * %i] : f32
    lw.store %v, %y[4 * %i] : f32
  }
}
// CHECK: lw.parallel %begin, %end
// CHECK-NEXT: lw.for %i_64 "i/64" = {{.*%begin.*%end}}
// CHECK-NEXT: lw.for %i = 64 * %i_64
// CHECK-NEXT: lw.load %x[4 * %i] : f32
// -----
// Each lane and copy has its own accumulator, which a masked lane leaves as it is.
lw.kernel "accumulators" version 1 {
  %x = lw.argument float32[100]
  %y = lw.result float32[]
  %m = lw.reduce minimumf %k < 100 {lanes = 8, interleave = 2} : f32 {
    %v = lw.load %x[4 * %k] : f32
    lw.yield %v
  }
  lw.store %m, %y[0] : f32
}
// CHECK: [[IDENTITY:%[0-9]+]] = arith.constant inf
// CHECK: lw.tile minimumf %k_lane < 8 vector
// CHECK-NEXT: lw.tile minimumf %k_copy < 2
// CHECK-NEXT: lw.for %k = 0 to 7 carry([[LEAST:%[0-9]+]] = [[IDENTITY]])
// CHECK: [[NEXT:%[0-9]+]] = arith.minimumf [[LEAST]]
// CHECK-NEXT: arith.select %{{[0-9]+}}, [[NEXT]], [[LEAST]]
// -----
// SIZES: 0, 1, 7
lw.kernel "sweep" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 40]
  %y = lw.result float32[40]
  lw.loop %j < 40 {lanes = 16} {
    %m = lw.reduce maximumf %k < %n {unroll = 2, sweep = "j"} : f32 {
      %v = lw.load %x[160 * %k + 4 * %j] : f32
      lw.yield %v
    }
    lw.store %m, %y[4 * %j] : f32
  }
}
// CHECK: lw.alloc "totals" float32[3, 16]
// CHECK: lw.store %{{[0-9]+}}, %totals
// CHECK: lw.for %k =
// CHECK-NEXT: lw.for %j{{.*}} = 0 to 3
// CHECK: lw.load %totals
// CHECK: lw.load %x
// CHECK: lw.store %{{[0-9]+}}, %totals
// CHECK: [[TOTAL:%[0-9]+]] = lw.load %totals
// CHECK-NEXT: lw.store [[TOTAL]], %y
// -----
// The sum starts from what is added to it, wherever that stands.
lw.kernel "initial_value" version 1 {
  %x = lw.argument int32[4, 9]
  %bias = lw.argument int32[4]
  %y = lw.result int32[4]
  lw.loop %i < 4 {
    %s = lw.reduce addi %k < 9 : i32 {
      %v = lw.load %x[36 * %i + 4 * %k] : i32
      lw.yield %v
    }
    %b = lw.load %bias[4 * %i] : i32
    %t = arith.addi %s, %b : i32
    lw.store %t, %y[4 * %i] : i32
  }
}
// CHECK: %[[BIAS:.*]] = lw.load %bias
// CHECK-NEXT: %[[SUM:.*]] = lw.for %k = 0 to 9 carry(%{{.*}} = %[[BIAS]])
// CHECK: lw.store %[[SUM]]
// -----
// Nested selects guard the term as one select does.
lw.kernel "nested_guards" version 1 {
  %x = lw.argument float32[9]
  %y = lw.result float32[1]
  %zero = arith.constant 0.0 : f32
  %s = lw.reduce addf %k < 9 : f32 {
    %v = lw.load %x[4 * %k] : f32
    %late = lw.test %k >= 2 : i1
    %early = lw.test %k < 7 : i1
    %inner = arith.select %late, %v, %zero : f32
    %outer = arith.select %early, %inner, %zero : f32
    lw.yield %outer
  }
  lw.store %s, %y[0] : f32
}
// CHECK: lw.for %k = 2 to 7
// CHECK-NOT: select
