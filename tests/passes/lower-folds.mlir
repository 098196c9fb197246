// SIZES: 0, 5, 64, 150
// CHECK: lw.loop %{{.*}} "k%64" < 64
// CHECK: lw.recur
// CHECK: lw.loop %{{.*}} "k%32" < 32
// CHECK: lw.loop %{{.*}} "k%1" < 1
// CHECK-NOT: lw.fold
lw.kernel "lanes_stride_along_a_row" version 1 {
  %n = lw.size
  %x = lw.argument int32[9, %n]
  %y = lw.result int32[9]
  %seven = arith.constant 7 : i32
  lw.loop %i < 9 {
    %total = lw.fold %k < %n from(%seven) commutative : i32 {
      %term = lw.read %x[%i, %k] : i32
      lw.yield %term
    } combine(%a, %b) {
      %sum = arith.addi %a, %b : i32
      lw.yield %sum
    }
    lw.write %total, %y[%i] : i32
  }
}
// -----
// CHECK: lw.loop %{{.*}} "k/16" < 12
// CHECK: lw.recur %k < 15
// CHECK: lw.write {{.*}}, %partials
// CHECK: lw.recur %k < 12
// CHECK: lw.recur %k < 8
lw.kernel "contiguous_parts_keep_the_order" version 1 {
  %x = lw.argument int32[200]
  %y = lw.result int32[]
  %three = arith.constant 3 : i32
  %scale, %shift = lw.fold %k < 200 from(%three, %three) : i32, i32 {
    %term = lw.read %x[%k] : i32
    lw.yield %three, %term
  } combine(%a, %b, %c, %d) {
    %product = arith.muli %a, %c : i32
    %scaled = arith.muli %b, %c : i32
    %sum = arith.addi %scaled, %d : i32
    lw.yield %product, %sum
  }
  lw.write %shift, %y[] : i32
}
