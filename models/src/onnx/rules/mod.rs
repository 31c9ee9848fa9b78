//! The operators that tickwell takes, the attributes that each honours, and who lowers it.
//!
//! An operator or an attribute that is not listed is refused, so nothing is ever dropped in silence.
//! To add one: a line here, a rule or a case in `lower`, and its cases in the tests.

mod activation;
mod arithmetic;
mod basic;
mod conv;
mod fourier;
mod norm;
mod pad;
mod pool;
mod recurrent;
mod scatter;
mod sequence;
mod window;

use tract_onnx::pb::NodeProto;

pub(super) use self::arithmetic::{convert, exact};
pub(super) use self::norm::{softmax, standardize};
use super::call::{Call, Outputs};
use super::control;
use super::file::is_standard;
use super::tensor::Item;
use super::walk::Walker;
use crate::graph::{Result, refuse, require};

type Rule = fn(&mut Call<'_>) -> Outputs;

#[derive(Clone, Copy)]
pub(super) enum How {
    Tract,
    Own(Rule),
    /// By its rule, but by tract on constant integers and doubles, whose every bit counts.
    Arithmetic(Rule),
    /// It has subgraphs to walk.
    Control(fn(&mut Walker<'_>, &NodeProto, Vec<Option<Item>>) -> Outputs),
}

use How::{Arithmetic, Control, Own, Tract};

const WINDOW: &str = "auto_pad dilations kernel_shape pads strides";
const RNN: &str = "activation_alpha activation_beta activations clip direction hidden_size layout";

/// Operators, the attributes that they take, and how they are lowered.
#[rustfmt::skip]
pub(super) const OPERATORS: &[(&str, &[&str], How)] = &[
    ("Add Sub Mul Min Max Sum Mean Neg Abs Sign Sqrt Reciprocal Exp Log Erf Floor Ceil Round", &[], Tract),
    ("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Relu IsNaN", &[], Tract),
    ("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not Where", &[], Tract),
    ("IsInf", &["detect_negative detect_positive"], Tract),
    ("Div", &[], Arithmetic(arithmetic::divide)),
    ("Mod", &["fmod"], Own(arithmetic::remainder)),
    ("Pow", &[], Arithmetic(arithmetic::power)),
    ("Clip", &["min max"], Arithmetic(arithmetic::clip)),
    ("Cast", &["to saturate round_mode"], Own(arithmetic::cast)),
    ("CastLike", &["saturate round_mode"], Own(arithmetic::cast)),

    ("Softplus Softsign HardSwish Mish", &[], Own(activation::activation)),
    ("LeakyRelu Elu Celu ThresholdedRelu Swish", &["alpha"], Own(activation::activation)),
    ("Selu", &["alpha gamma"], Own(activation::activation)),
    ("HardSigmoid", &["alpha beta"], Own(activation::activation)),
    ("Gelu", &["approximate"], Own(activation::gelu)),
    ("PRelu", &[], Own(activation::prelu)),
    ("Shrink", &["bias lambd"], Tract),

    ("MatMul", &[], Tract),
    ("Gemm", &["alpha beta transA transB"], Tract),
    ("Einsum", &["equation"], Tract),
    ("Conv", &[WINDOW, "group"], Own(conv::conv)),
    ("ConvTranspose", &[WINDOW, "group output_padding output_shape"], Own(conv::transposed)),
    ("MaxPool", &[WINDOW, "ceil_mode storage_order"], Own(pool::max)),
    ("AveragePool", &[WINDOW, "ceil_mode count_include_pad"], Own(pool::average)),
    ("LpPool", &[WINDOW, "ceil_mode p"], Own(pool::lp)),
    ("GlobalAveragePool GlobalMaxPool", &[], Tract),
    ("GlobalLpPool", &["p"], Own(pool::global_lp)),
    ("RNN", &[RNN], Own(recurrent::layer)),
    ("GRU", &[RNN, "linear_before_reset"], Own(recurrent::layer)),
    ("LSTM", &[RNN, "input_forget"], Own(recurrent::layer)),
    ("DFT", &["axis inverse onesided"], Own(fourier::dft)),
    ("STFT", &["onesided"], Own(fourier::stft)),
    ("HannWindow HammingWindow BlackmanWindow", &["output_datatype periodic"], Tract),
    ("MelWeightMatrix", &["output_datatype"], Tract),

    ("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", &["axes keepdims noop_with_empty_axes"], Tract),
    ("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum", &["axes keepdims noop_with_empty_axes"], Tract),
    ("ArgMax ArgMin", &["axis keepdims select_last_index"], Tract),
    ("Softmax LogSoftmax", &["axis"], Own(norm::softmax_node)),
    ("BatchNormalization", &["epsilon momentum training_mode spatial"], Own(norm::batch)),
    ("InstanceNormalization", &["epsilon"], Own(norm::group)),
    ("GroupNormalization", &["epsilon num_groups stash_type"], Own(norm::group)),
    ("LayerNormalization RMSNormalization", &["axis epsilon stash_type"], Own(norm::layer)),
    ("LpNormalization", &["axis p"], Tract),
    ("MeanVarianceNormalization", &["axes"], Tract),

    ("Constant", &["value value_float value_floats value_int value_ints"], Own(basic::constant)),
    ("ConstantOfShape", &["value"], Own(basic::constant_of_shape)),
    ("Identity", &[], Own(basic::identity)),
    ("Dropout", &["ratio seed"], Own(basic::dropout)),
    ("Shape", &["start end"], Own(basic::shape)),
    ("Size", &[], Own(basic::size)),
    ("Range", &["stash_type"], Tract),
    ("Reshape", &["allowzero"], Tract),
    ("Squeeze Unsqueeze", &["axes"], Tract),
    ("Flatten Concat Gather GatherElements", &["axis"], Tract),
    ("Transpose", &["perm"], Tract),
    ("Slice", &["axes starts ends"], Tract),
    ("Split", &["axis split num_outputs"], Tract),
    ("Expand Tile", &[], Tract),
    ("GatherND", &["batch_dims"], Tract),
    ("Trilu", &["upper"], Tract),
    ("DepthToSpace", &["blocksize mode"], Tract),
    ("Pad", &["mode pads value"], Own(pad::pad)),
    ("Scatter ScatterElements", &["axis reduction"], Own(scatter::elements)),
    ("ScatterND", &["reduction"], Own(scatter::nd)),

    ("SplitToSequence", &["axis keepdims"], Own(sequence::split)),
    ("ConcatFromSequence", &["axis new_axis"], Own(sequence::concat)),
    ("SequenceConstruct SequenceEmpty", &["dtype"], Own(sequence::construct)),
    ("SequenceAt", &[], Own(sequence::at)),
    ("SequenceInsert", &[], Own(sequence::insert)),
    ("SequenceErase", &[], Own(sequence::erase)),
    ("SequenceLength", &[], Own(sequence::length)),
    ("If", &["then_branch else_branch"], Control(control::branch)),
];

pub(super) fn find(node: &NodeProto) -> Result<How> {
    require!(is_standard(&node.domain), "operators of the domain `{}` are not supported", node.domain);
    let lists = |words: &str, word: &str| words.split(' ').any(|listed| listed == word);
    let Some(&(_, attributes, how)) = OPERATORS.iter().find(|(names, ..)| lists(names, &node.op_type)) else {
        refuse!("the operator is not supported");
    };
    let mut names = node.attribute.iter().map(|attribute| &attribute.name);
    match names.find(|name| !attributes.iter().any(|words| lists(words, name))) {
        Some(name) => refuse!("its attribute `{name}` is not supported"),
        None => Ok(how),
    }
}
