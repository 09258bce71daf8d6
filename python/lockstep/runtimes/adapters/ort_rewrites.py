"""The names that ONNX Runtime's `disabled_optimizers` accepts, in releases 1.17 to 1.32. It ignores unknown ones.

Switching off any step on the way to a faulty rewrite hides the fault. So the order runs from the rewrites that replace
one pattern to those that mostly prepare the graph for others.
"""

_RULES = """
    CastChainElimination CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion
    ExpandElimination FuseReluClip GemmSumFusion GemmTransposeFusion LabelEncoderFusion
    MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion Pad_Fusion PreShapeNodeElimination ReluQuantRewrite
    UnsqueezeElimination EliminateSlice EliminateDropout EliminateIdentity
"""

# A fusion comes before those whose result it builds on.
_FUSIONS = """
    GroupQueryAttentionPreNormFusion GroupQueryAttentionFusion GqaValueLayoutTransformer EmbedLayerNormFusion
    AttentionFusion BiasSkipLayerNormFusion SkipLayerNormFusion SimplifiedLayerNormFusion LayerNormFusion
    LayerNormFusionL2 LayerNormFusionL1 GeluApproximation BiasGeluFusion FastGeluFusion SwiGluFusion QuickGeluFusion
    GeluFusion GeluFusionL2 GeluFusionL1 BiasSoftmaxFusion BiasDropoutFusion
    MatMulNBitsMlpFusion MatMulNBitsQkvFusion MatMulNBitsQLoRAFusion MatMulNBitsFusion DQMatMulNBitsFusion
    DynamicQuantizeMatMulFusion MatMulIntegerToFloatFusion MatMulActivationFusion MatMulScaleFusion
    MatmulTransposeFusion GemmActivationFusion MatMulAddFusion ConvAddActivationFusion ConvActivationFusion
    GatherSliceToSplitFusion GatherToSplitFusion GatherToSliceFusion SliceConcatToSpaceToDepthFusion ReshapeFusion
    NchwcTransformer NhwcTransformer FuseFp16InitializerToFp32NodeTransformer
"""

_QUANTISATION = """
    QDQFinalCleanupTransformer QDQSelectorActionTransformer Avx2WeightS8ToU8Transformer QDQS8ToU8Transformer
    DoubleQDQPairsRemover QDQPropagationTransformer WeightBiasQuantization WhereDummyDq
"""

_GENERAL = """
    TransposeOptimizer_CPUExecutionProvider TransposeOptimizer CommonSubexpressionElimination ConstantSharing
    ConstantFoldingDQ ConstantFolding FreeDimensionOverrideTransformer
"""

_HOLDERS_OF_RULES = "Level2_RuleBasedTransformer Level1_RuleBasedTransformer"

REWRITES = tuple(f"{_RULES} {_FUSIONS} {_QUANTISATION} {_GENERAL} {_HOLDERS_OF_RULES}".split())
