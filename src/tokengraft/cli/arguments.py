"""The commands' arguments. Nothing heavy is imported here, so --help answers at once."""

from argparse import ArgumentParser, BooleanOptionalAction

from tokengraft import __version__

_TOKENIZER = "a file, a folder or a hub name"
_SOURCES = "files, folders, globs, or a recipe's source such as '{web: uk}'"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="tokengraft",
        description="Swap a tokenizer's spare tokens for your language's, and prove the result.",
        epilog="Exit status: 0 done, 1 a check failed, 2 bad input or usage.",
    )
    parser.add_argument("--version", action="version", version=f"tokengraft {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        if name != "explain":
            command.add_argument(
                "--force",
                action="store_true",
                help="replace an output that is not this command's own",
            )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--quiet", action="store_true", help="show no progress")
    return parser


def _pattern(parser: ArgumentParser) -> None:
    parser.add_argument("--pattern", help="a tiktoken rank file's split pattern: a name or a regex")


def _files(parser: ArgumentParser, flag: str, help_text: str) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", default=[], metavar="FILE", help=help_text
    )


def _parallel(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="threads for counting (default: every core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="count on this Dask scheduler")


def _corpus(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help=_SOURCES)
    group = parser.add_argument_group("how to read the corpus")
    group.add_argument("--dataset", metavar="NAME", help="a data set, on the hub or local")
    for key in ("config", "split", "revision"):
        group.add_argument(f"--{key}", help=f"the data set's {key}")
    group.add_argument("--column", help="the text's column or path, such as translation.uk")
    group.add_argument("--encoding", help="such as windows-1251, where a file is not Unicode")
    group.add_argument("--limit", metavar="SIZE", help="read this much, spread over the files")
    group.add_argument("--skip-damaged", action="store_true", help="skip and count damaged lines")


def _memory(parser: ArgumentParser) -> None:
    parser.add_argument("--memory", default="2GB", metavar="SIZE", help="default: 2GB")


def _languages(parser: ArgumentParser) -> None:
    def several(flag: str, metavar: str, help_text: str) -> None:
        parser.add_argument(
            flag, nargs="+", action="extend", default=[], metavar=metavar, help=help_text
        )

    several("--languages", "CODE,CODE", "codes such as pl,cs or sr-Latn")
    several("--corpus", "CODE=FILE", "text in a language; with one language, just FILE")
    several("--parallel", "CODE=FILE", "the same lines in each language, and in English")
    several("--runtimes", "NAME", "llama.cpp, if the new tokens must work there too")
    parser.add_argument("--tokens", type=int, help="new tokens (default: from the gain curve)")


def _recipe(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", help="a YAML recipe")
    parser.add_argument("--host", help=f"with --languages, in place of a recipe: {_TOKENIZER}")
    _languages(parser)
    parser.add_argument(
        "--set",
        dest="overrides",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override a key, as in donors.0.tokens=8000",
    )


def _plan(parser: ArgumentParser) -> None:
    _recipe(parser)
    parser.add_argument(
        "--budgets",
        action="append",
        default=[],
        metavar="N,N",
        help="learn once, and compare these numbers of tokens",
    )
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")


def _init(parser: ArgumentParser) -> None:
    parser.add_argument("--host", required=True, help=_TOKENIZER)
    parser.add_argument(
        "--language", action="append", default=[], help="a code such as uk, hi or sr-Latn"
    )
    _languages(parser)
    parser.add_argument(
        "--keep-languages", nargs="*", action="extend", metavar="CODE", help="default: en"
    )
    parser.add_argument("--output", "-o", metavar="FILE", help="default: print the recipe")
    _pattern(parser)


def _adapt(parser: ArgumentParser) -> None:
    _recipe(parser)
    parser.add_argument("--output", "-o", metavar="DIR", help="instead of the recipe's output")
    _parallel(parser)


def _train(parser: ArgumentParser) -> None:
    _corpus(parser)
    parser.add_argument("--output", "-o", required=True, metavar="DIR")
    parser.add_argument(
        "--tokens", type=int, default=32_000, help="vocabulary size (default: 32000)"
    )
    parser.add_argument("--host", help=f"take this tokenizer's pipeline: {_TOKENIZER}")
    parser.add_argument("--characters", action="store_true", help="by characters, not byte-level")
    _pattern(parser)
    _memory(parser)
    _parallel(parser)


def _count(parser: ArgumentParser) -> None:
    _corpus(parser)
    _files(parser, "--counts", "stored counts to add")
    parser.add_argument("--output", "-o", required=True, metavar="FILE", help="a .parquet file")
    _memory(parser)
    _parallel(parser)


def _audit(parser: ArgumentParser) -> None:
    parser.add_argument("tokenizer", nargs="+", help=f"{_TOKENIZER}; several give one table")
    parser.add_argument(
        "--against", metavar="HOST", help="what it was adapted from: report only what is new"
    )
    _files(parser, "--corpus", "list the tokens that this text never uses")
    _files(parser, "--text", "measure round trips, and the distance from the fewest pieces")
    _files(parser, "--words", "lists of words or characters: the share that is one token")
    parser.add_argument(
        "--has-counts",
        action=BooleanOptionalAction,
        help="whether those lists give a count beside each entry",
    )
    parser.add_argument("--model", help="list this model's rows that look untrained")
    parser.add_argument(
        "--baseline", metavar="FILE", help="an earlier --json: fail on new findings only"
    )
    parser.add_argument("--csv", metavar="FILE", help="write the findings as CSV")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    _pattern(parser)


def _explain(parser: ArgumentParser) -> None:
    parser.add_argument("tokenizer", help=_TOKENIZER)
    parser.add_argument("text", nargs="?", help="the text to encode")
    parser.add_argument("--token", help="a token, as the vocabulary spells it or as text")
    parser.add_argument("--id", type=int, help="a token's id")
    parser.add_argument("--dot", action="store_true", help="print the derivations for Graphviz")
    _pattern(parser)


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument("tokenizers", nargs="+", metavar="TOKENIZER", help="two or more")
    _files(parser, "--text", "held-out text (default: the built-in probe)")
    parser.add_argument(
        "--models", action="store_true", help="they are models: score their weights"
    )
    _files(parser, "--prompts", "for chat models: lines of text, or JSON Lines with `messages`")
    parser.add_argument(
        "--sample", action="store_true", help="also continue each line by sampling, with a seed"
    )
    parser.add_argument(
        "--new-token-bias",
        type=float,
        default=0.0,
        metavar="NATS",
        help="add this to the new tokens' logits while the models write",
    )
    parser.add_argument("--lines", type=int, default=100, help="lines per text for --models")
    parser.add_argument("--device", help="such as cpu or cuda (default: the best at hand)")
    parser.add_argument("--csv", metavar="FILE", help="write the table as CSV")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    _pattern(parser)


def _repair(parser: ArgumentParser) -> None:
    parser.add_argument("tokenizer", help=_TOKENIZER)
    parser.add_argument("--output", "-o", metavar="DIR", help="default: only say what would change")
    _files(parser, "--text", "measure the change on this text")
    parser.add_argument(
        "--grow", action="store_true", help="append ids for bridges that find no slot"
    )
    _pattern(parser)


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("tokenizer", help=_TOKENIZER)
    parser.add_argument(
        "--format", required=True, choices=("sentencepiece", "tiktoken", "vocab-merges", "gguf")
    )
    parser.add_argument("--output", "-o", required=True, metavar="PATH")
    parser.add_argument("--into", metavar="GGUF", help="copy this GGUF, with the tokenizer put in")
    parser.add_argument(
        "--converter",
        metavar="PATH",
        help="llama.cpp's convert_hf_to_gguf.py: make a GGUF of the whole model",
    )
    _files(parser, "--text", "more text to check the export on")
    parser.add_argument(
        "--host", help="for a folder that a trainer saved: shows which tokens are new"
    )
    _pattern(parser)


def _embed(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model or PEFT adapter of the host: a folder or a hub name")
    parser.add_argument("adapted", help="a folder from `adapt`, `embed`, `heal` or a trainer")
    parser.add_argument(
        "--no-carry",
        dest="carry",
        action="store_false",
        help="from a healed model, take only the tokenizer",
    )
    parser.add_argument("--output", "-o", required=True, metavar="DIR")
    parser.add_argument("--method", choices=("weighted", "mean"), default="weighted")


def _heal(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a folder that `embed` wrote")
    _corpus(parser)
    parser.add_argument("--output", "-o", required=True, metavar="DIR")
    parser.add_argument("--tokens", type=int, help="stop after this many tokens")
    parser.add_argument("--minutes", type=float, help="stop after this many minutes")
    parser.add_argument(
        "--layers", action="store_true", help="also train a low-rank change of the layers"
    )
    parser.add_argument(
        "--loss",
        choices=("auto", "distil", "next-token"),
        default="auto",
        help="learn from the host, from the text, or from both if held-out text gains by it",
    )
    parser.add_argument(
        "--host", metavar="MODEL", help="the model that `embed` took, if it has moved since"
    )
    parser.add_argument(
        "--batch-tokens", type=int, metavar="N", help="in a step, over all processes"
    )
    parser.add_argument("--length", type=int, metavar="N", help="the most tokens in one context")
    parser.add_argument(
        "--learning-rate",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="a factor on the rates, which follow the batch (default: 1)",
    )
    parser.add_argument("--device", help="such as cpu or cuda (default: the best at hand)")
    parser.add_argument(
        "--shard",
        action="store_true",
        help="under torchrun, share the weights out even if they fit on one device",
    )
    parser.add_argument(
        "--report-to", metavar="TRACKER", help="log the losses to tensorboard, wandb or the like"
    )
    parser.add_argument(
        "--accept-harm",
        action="store_true",
        help="keep training that gains on the corpus but harms the model's own text",
    )


_COMMANDS = {
    "init": ("write a starter recipe", _init),
    "plan": ("show the slots that a recipe frees, and their cost", _plan),
    "adapt": ("run a recipe: prune, learn, graft and prove", _adapt),
    "train": ("train a language's own BPE tokenizer", _train),
    "count": ("count a corpus, for recipes to reuse", _count),
    "audit": ("find dead tokens and broken structure", _audit),
    "explain": ("show how a text or a token is built", _explain),
    "compare": ("compare tokenizers or models on text", _compare),
    "repair": ("revive dead tokens without changing ids", _repair),
    "export": ("write a tokenizer for another runtime", _export),
    "embed": ("give a model or an adapter rows for the new tokens", _embed),
    "heal": ("train a model to read and write its new tokens", _heal),
}
