// Writes the text of docs/operators.md from the operator table and the backends' ledgers.
import { setUpRust } from '../../scripts/setup/rust.js';
import { capture } from '../support/index.js';
import { HOW_TO_UPDATE, readLedgers } from './ledger.js';

const MARKS = { all: 'yes', some: 'partly', none: 'CPU' };

const INTRODUCTION = `# Operators

<!-- Generated from the operator table and tests/conformance/ledgers by: ${HOW_TO_UPDATE} -->

Weft runs the operators below, each in the meaning of the opset that the model imports, up to \`ai.onnx\` 29. "Since" is
the earliest opset that it accepts. A model with any other operator is refused at load, with all of them listed.

The CPU runs every operator. In a device's column, "yes" means that the device took the operator in every conformance
case, "partly" that some types or forms went to the CPU, "CPU" that all did, and a dash that no case left it work to do.
The opt-in \`weft-onnx/tract\` backend has tract's own operators.`;

const CHOICES = `## Where ONNX leaves room

| Case | What Weft does |
|---|---|
| Integer overflow | Wraps. \`int64\` and \`uint64\` are exact. |
| Integer division by zero, or an index out of range | An error that names the node |
| A float cast to an integer type that cannot hold it | Truncates and wraps; gives 0 in the 4-bit and 2-bit types |
| NaN in \`Min\`, \`Max\`, their reductions, \`ArgMin\` and \`ArgMax\` | NaN wins. \`TopK\` and \`Unique\` rank it above every number. |
| Sums and squares in \`float16\` and \`bfloat16\` | Computed in at least \`float32\` |
| A random operator with a \`seed\` | The same stream in every session, continued by each run; not ONNX Runtime's numbers |
| A number cast to a string | Plain notation, with the fewest digits that read back to it |
| \`AveragePool\` with \`ceil_mode\` and \`count_include_pad\` | A window's overhang past the padding is not counted, as in PyTorch and ONNX Runtime |
| Cubic \`GridSample\` outside a border | Clamps each tap and not the point, as they do |
| A \`Loop\` or \`Scan\` of no turns | A stacked result has the sizes that are inferred, or else that the body declares, or else zero |
| A \`Concat\` input with no length along the axis | Its other sizes may differ, as in ONNX Runtime |
| A nearest \`Resize\` by a scale | The scale stands for the simple ratio that rounds to it, such as 1/3, and ties are exact |
| \`DFT\` and \`STFT\` | In \`float32\`, on any backend, if the length is known at load. Otherwise on the CPU in \`float64\`, as also for that type, a length past about 200,000, or a prime factor past about 1,000. |
| The imaginary part of a real bin | -10⁻¹⁰ times the real part, except in \`float64\`. At exactly zero, PyTorch's export of \`atan2\` gives -π where PyTorch gives π. |
| Two classes with one score, in \`ai.onnx.ml\` | As in ONNX Runtime: the other class gets one minus a probability, or minus a margin |
| \`post_transform\` of a regressor with one target | Only \`PROBIT\` applies, as in ONNX Runtime. It is the same approximation too. |
| \`ZipMap\` | The model loads, and a run that fetches only its tensors works. Fetching the maps is an error. |
| \`auto_pad\` beside \`pads\` | \`auto_pad\` wins |
| A recurrent sequence of length 0 | Its last states are zero |
| An attention row with every key hidden | Zeros |
| Routing in \`MoE\` and \`QMoE\` | As on ONNX Runtime's CPU: a tie goes to the later expert, and without \`router_weights\` the shares of \`QMoE\` always add up to one |
| \`accuracy_level\` of \`MatMulNBits\` and \`QMoE\` | Level 4 lets the CPU engine round the inputs of a four-bit product to int8. Other levels change nothing. |
| The \`QLinear\` operators of \`com.microsoft\` | Computed in \`float32\`; a near tie may round to the code beside ONNX Runtime's |
| Sequences, optionals, \`bfloat16\`, 8-, 6- and 4-bit floats, 2-bit integers | Work inside a graph. A JavaScript \`Tensor\` cannot hold them. |

## What is refused

| Operator | Refused |
|---|---|
| \`DequantizePacked\` | The IQ1, IQ2 and IQ3 formats, whose codebooks would add to every user's download |
| \`GroupQueryAttention\` | A quantised cache |
| \`Attention\` and \`QAttention\` of \`com.microsoft\` | \`do_rotary\`, \`past_present_share_buffer\`, and masks of rank 4 |
| \`MultiHeadAttention\` | \`past_sequence_length\` and \`cache_indirection\` |
| \`MatMulNBits\` | Prepacked or empty weights |
| \`RotaryEmbedding\` of \`com.microsoft\` | \`is_packed_batching\`, and a \`scale\` other than 1 |
| \`MRotaryEmbedding\` | \`is_packed_batching\` |
| \`LinearAttention\` and \`CausalConvWithState\` of \`com.microsoft\` | \`ndim\` above 1, and what ONNX Runtime does only on CUDA, such as a \`state_window\` above 0 |
| \`MoE\` and \`QMoE\` | \`use_sparse_mixer\`; weights of 3 bits, of 4- or 8-bit floats, or prepacked for CUDA |
| \`GatedAdd\` | \`gate_weight\` |
| \`GridSample\` and \`DeformConv\` | More than 6 spatial axes |
| \`RoiAlign\` | More than 1,024 samples along one side of a bin |

So are complex tensors, maps, Turkish, Azeri and Lithuanian locales in \`StringNormalizer\`, and
these cases of the onnx library:`;

const table = (head, rows) =>
  [`| ${head.join(' | ')} |`, `|${'---|'.repeat(head.length)}`, ...rows.map((row) => `| ${row.join(' | ')} |`)].join(
    '\n',
  );

/** For each domain, each operator's earliest opset. */
async function readTable() {
  await setUpRust();
  const printed = await capture('cargo', ['run', '--quiet', '--package', 'weft-ops', '--example', 'operators']);
  const domains = {};
  for (const line of printed.trim().split('\n').sort()) {
    const [domain, name, since] = line.trim().split(' ');
    domains[domain] ??= {};
    domains[domain][name] = Math.min(domains[domain][name] ?? Infinity, Number(since));
  }
  return domains;
}

export async function operatorsPage() {
  const ledgers = readLedgers();
  const marks = (name) => ledgers.map(({ operators }) => (operators ? (MARKS[operators[name]] ?? '–') : 'yes'));
  const sections = Object.entries(await readTable()).flatMap(([domain, operators]) => [
    `## \`${domain}\``,
    table(
      ['Operator', 'Since', ...ledgers.map(({ title }) => title)],
      Object.entries(operators).map(([name, since]) => [name, since, ...marks(name)]),
    ),
  ]);
  const refusals = new Map(ledgers.flatMap((ledger) => ledger.refusals).map(({ reason, cases }) => [reason, cases]));
  const rows = [...refusals].map(([reason, cases]) => [cases.length, reason]);
  return `${[INTRODUCTION, CHOICES, table(['Cases', 'Reason'], rows), ...sections].join('\n\n')}\n`;
}
