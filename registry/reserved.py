"""The names that programs and plugins cannot take: those of the first release.

These lists never grow. A program may already use any other name, so whatever the library adds later
gives way to a user's op, aggregation method or converter of the same name.
"""

_OPS = """
    abs accumulate accumulate_n acos acosh add add_n add_to_grad all all_reduce any argmax argmin
    argsort asin asinh assign atan atan2 atanh barrier bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor broadcast broadcast_to cast ceil check_indices
    checkpoint cholesky clip cofactors complete_basis complex concat cond conj constant conv2d
    copysign cos cosh cross_entropy cumulative_prod cumulative_sum custom_gradient det
    differentiated_once digamma dimension_size divide eigh ensure_shape equal erf erfc erfinv exp
    expm expm1 fft flip floor floor_divide gammaln gather greater greater_equal group hypot identity
    imag inv iota isfinite isinf isnan less less_equal linear_recurrence log log10 log1p log2
    log_ndtr log_softmax logaddexp logit logsumexp loop_capacity matmul max maximum mean min minimum
    moving_average multiply negative nextafter not_equal pad parameter permute_dims pinv placeholder
    polygamma pow prod qr random_bits real reciprocal reduce_to_root relu remainder require reshape
    round scan scatter_add scatter_set searchsorted sigmoid sign signbit sin sinh skew_pad
    skew_slice slice slogdet softmax softplus solve solve_triangular sqrt square standardize
    stop_gradient stream_key subtract sum sum_to_shape svd tan tanh trunc variable where while_loop
    xlogy zero_grad
"""

_ONNX_CONVERTERS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip
    Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh
    CumProd CumSum DFT DepthToSpace DequantizeLinear Det Div Dropout Einsum Elu Equal Erf Exp Expand
    Expm1 EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid
    HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
    LeakyRelu Less LessOrEqual Log Log1p LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger
    Max MaxPool Mean Min Mish Mod Mul Neg Not OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul
    QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence
    Round STFT Scan ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert SequenceLength Shape Shrink Sigmoid Sign Sin Sinh Size Slice
    Softmax Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum Tan Tanh
    TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Xor
"""

OPS = frozenset(_OPS.split())
AGGREGATIONS = frozenset({"accumulate_n", "add_n"})
ONNX_CONVERTERS = frozenset(_ONNX_CONVERTERS.split())
