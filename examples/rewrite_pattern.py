"""A pass of your own: an xDSL pattern turns `a / sqrt(b)` into `a * rsqrt(b)` in traced IR, and the result runs."""

import numpy as np
from xdsl.dialects import arith, math
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.transforms.dead_code_elimination import dce

import lanewise as lw
from lanewise import dialect


@lw.kernel
def normalize(x):
    return x / np.sqrt((x * x).sum(axis=1, keepdims=True) + x * x)


class MultiplyByReciprocalRoot(RewritePattern):
    """It changes the last bits, so lanewise would not do this by itself."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: arith.DivfOp, rewriter: PatternRewriter) -> None:
        if isinstance(root := op.rhs.owner, math.SqrtOp):
            reciprocal = math.RsqrtOp(root.operand)
            rewriter.replace(op, [reciprocal, arith.MulfOp(op.lhs, reciprocal)])


def main():
    x = np.random.default_rng(0).standard_normal((7, 1001), np.float32)
    module = dialect.parse(normalize.compile(x).ir())
    PatternRewriteWalker(MultiplyByReciprocalRoot()).rewrite_module(module)
    dce(module)

    rewritten = lw.from_ir(module)
    print(rewritten.ir())
    assert "arith.divf" not in rewritten.ir()
    np.testing.assert_allclose(rewritten(x), normalize(x), rtol=1e-6)


if __name__ == "__main__":
    main()
