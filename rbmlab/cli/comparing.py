"""The command that judges synthetic rows."""

import json

from rbmlab.cli.arguments import ToolParser, add_file_options, file_options, output_path
from rbmlab.cli.main import printable
from rbmlab.errors import require
from rbmlab.evaluation.comparison import Comparison
from rbmlab.files import write_bytes
from rbmlab.model.folder import guard
from rbmlab.report.comparison import figures, findings_table, verdict
from rbmlab.report.page import write_comparison


def compare(arguments: list[str]) -> None:
    parser = ToolParser("compare", takes_model=False)
    parser.add_argument("--real", required=True, help="rows that the tool was not trained on")
    parser.add_argument("--synthetic", required=True, help="the rows that it made")
    parser.add_argument("--train", help="the rows that it was trained on, to check for copying")
    parser.add_argument("--output", type=output_path, help=".json or .html")
    add_file_options(parser)
    args = parser.parse_args(arguments)
    if args.output:
        require(
            args.output.suffix.lower() in (".json", ".html", ".htm"),
            f"The comparison is written as .json or .html, not as {args.output.name}.",
        )
        guard(args.output, [path for path in (args.real, args.synthetic, args.train) if path])
    comparison = Comparison.read(args.real, args.synthetic, args.train, file_options(args))
    scores = comparison.scores
    if args.output and args.output.suffix.lower() == ".json":
        write_bytes(args.output, f"{json.dumps(scores, indent=2)}\n".encode())
    elif args.output:
        write_comparison(comparison, args.output)
    print(verdict(scores))
    for title, figure in figures(scores).items():
        print(f"  {title:<50}{figure:>6}")
    for kind in ("columns", "pairs"):
        print(f"The worst {kind}:" if scores[f"worst_{kind}"] else "There are no pairs.")
        for name, misplaced, chance, where, real, synthetic in findings_table(
            scores[f"worst_{kind}"]
        ).itertuples():
            print(
                printable(f"  {name}: {misplaced} of the rows are misplaced ({chance} by chance)")
            )
            print(printable(f"      {where}: {real} of real rows, {synthetic} of synthetic"))
    if scores["left_out"]:
        print(printable(f"Not compared: {', '.join(scores['left_out'])}"))
