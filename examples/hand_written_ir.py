"""A primitive written directly in the dialect: each row's distance to the nearest of some centres.

docs/ir.md lists the ops. The text gets the same passes as a traced kernel: tiles, vectors, masked tails and threads.
"""

import numpy as np

import lanewise as lw

NEAREST = """
lw.kernel "nearest" version 1 {
  %rows = lw.size
  %points = lw.argument float32[%rows, 100]
  %centres = lw.argument float32[12, 100]
  %distances = lw.result float32[%rows]

  lw.loop %i < %rows {
    %least = lw.reduce minimumf %c < 12 : f32 {
      %squares = lw.reduce addf %k < 100 : f32 {
        %point = lw.read %points[%i, %k] : f32
        %centre = lw.read %centres[%c, %k] : f32
        %gap = arith.subf %point, %centre : f32
        %square = arith.mulf %gap, %gap : f32
        lw.yield %square
      }
      lw.yield %squares
    }
    %distance = math.sqrt %least : f32
    lw.write %distance, %distances[%i] : f32
  }
}
"""


def main() -> None:
    nearest = lw.from_ir(NEAREST)
    print(nearest.ir(after="schedule"))

    random = np.random.default_rng(0)
    centres = random.standard_normal((12, 100), np.float32)
    for rows in (1, 1000):
        points = random.standard_normal((rows, 100), np.float32)
        expected = np.linalg.norm(points[:, None].astype(np.float64) - centres, axis=2).min(axis=1)
        np.testing.assert_allclose(nearest(points, centres), expected, rtol=1e-5)
    print("It matches NumPy for any number of rows.")

    try:
        lw.from_ir(NEAREST.replace("%centres[%c, %k]", "%centres[%c, %k + 1]"))
    except lw.Error as error:
        print(f"An index that can leave its array is refused:\n  {error}")


if __name__ == "__main__":
    main()
