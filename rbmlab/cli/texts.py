"""The commands that read a model of text."""

import shutil

import pandas as pd

from rbmlab.cli.arguments import ToolParser, open_model, output_path
from rbmlab.cli.main import printable
from rbmlab.io.writers import write_table
from rbmlab.modalities.text import search
from rbmlab.modalities.text.encoder import text_encoder_of
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.topics import topics_by_share
from rbmlab.model import folder as files


def topics(arguments: list[str]) -> None:
    parser = ToolParser("topics")
    parser.add_argument("--words", type=int, default=10, help="words for each topic (10)")
    parser.add_argument("--output", type=output_path, help="write a table, such as topics.csv")
    args = parser.parse_args(arguments)
    path, model = open_model(args)
    ranked = topics_by_share(model, text_encoder_of(model).vocabulary, args.words)
    index = Index.beside(path, model)
    examples = {} if index is None else search.typical_documents(model, index)
    if args.output:
        table = pd.DataFrame(ranked).assign(words=[" ".join(topic.words) for topic in ranked])
        numbers = table.unit.map({unit: match.number for unit, match in examples.items()})
        table["document"] = numbers.astype("Int64")
        table["example"] = table.unit.map({unit: match.snippet for unit, match in examples.items()})
        return write_table(table, args.output)
    width = shutil.get_terminal_size((250, 0)).columns
    for unit, words, share in ranked:
        print(f"{unit:>4}  {printable(' '.join(words))}")
        details = [] if share is None else [f"{share:.1%}"]
        if match := examples.get(unit):
            details += [f"document {match.number}: {printable(match.snippet)}"]
        if details:
            print(f"      {'  '.join(details)}"[:width])


def retrieve(arguments: list[str]) -> None:
    parser = ToolParser("retrieve")
    parser.add_argument("text", help="the query")
    parser.add_argument("--count", type=int, default=10, help="documents to print (10)")
    args = parser.parse_args(arguments)
    path, model = open_model(args)
    index = Index.read(path.with_name(files.DOCUMENTS), model)
    for match in search.nearest(model, index, args.text, args.count):
        label = "" if match.label is None else f"  {printable(match.label)}"
        print(f"{match.score:.3f}  document {match.number}{label}")
        if match.snippet:
            print(f"       {printable(match.snippet)}")
