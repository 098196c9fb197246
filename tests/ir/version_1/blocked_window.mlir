lw.kernel "across_channels" version 1 {
  %x = lw.argument "x" float32[1, 37, 2, 3] strides [1152, 384, 192, 64] block {axis = 1, size = 16, stride = 4}
  %result = lw.result "result" float32[1, 37, 2, 3] strides [1152, 384, 192, 64] block {axis = 1, size = 16, stride = 4}
  %0 = arith.constant 1.0 : f32
  %1 = arith.constant -0.75 : f32
  lw.loop %n < 1, %c < 37, %h < 2, %w < 3 {
    %2 = lw.read %x[0, %c, %h, %w] : f32
    %3 = lw.reduce addf %r < 5 : f32 {
      %4 = lw.read %x[0, %c + %r - 2, %h, %w] if %c + %r - 2 >= 0, %c + %r < 39 : f32
      %5 = arith.mulf %4, %4 : f32
      lw.yield %5
    }
    %6 = arith.addf %0, %3 : f32
    %7 = math.powf %6, %1 : f32
    %8 = arith.mulf %2, %7 : f32
    lw.write %8, %result[0, %c, %h, %w] : f32
  }
}
