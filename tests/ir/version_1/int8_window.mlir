lw.kernel "filtered" version 1 {
  %x = lw.argument "x" uint8[9, 22]
  %w = lw.argument "w" int8[19, 3, 22] constant
  %result = lw.result "result" int32[9, 19]
  %0 = arith.constant 3 : i8
  lw.loop %h < 9, %o < 19 {
    %1 = lw.reduce addi %r < 3, %c < 22 : i32 {
      %2 = lw.read %x[%h + %r - 1, %c] if %h + %r - 1 >= 0, %h + %r < 10 : i8
      %3 = lw.test %h + %r - 1 >= 0, %h + %r < 10 : i1
      %4 = arith.select %3, %2, %0 : i8
      %5 = arith.extui %4 : i8 to i32
      %6 = lw.read %w[%o, %r, %c] : i8
      %7 = arith.extsi %6 : i8 to i32
      %8 = arith.muli %5, %7 : i32
      lw.yield %8
    }
    lw.write %1, %result[%h, %o] : i32
  }
}
