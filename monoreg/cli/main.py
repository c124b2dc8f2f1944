"""The `monoreg` program: a verb, then Hydra overrides."""

import argparse
import io
import os
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from monoreg.errors import InputError

BAD_INPUT, CRASHED, INTERRUPTED = 2, 70, 130


class _Verb(NamedTuple):
    summary: str
    details: str


_VERBS = {
    "train": _Verb(
        "train one model, or with -m a sweep of them",
        """examples:
  monoreg train data=compas method=mixup seed=0 output_dir=out
  monoreg train data=table data.path=loans.csv data.target=default 'data.increasing=[debt]'
  monoreg train data=table data.path=policies.xlsx data.target=claims data.loss=poisson \\
      data.exposure=years 'data.valley=[age]'
  monoreg train -m data=adult method=dln,mixup 'seed=range(20)' hydra/launcher=joblib
  monoreg train experiment=vae

monoreg train data=table --show lists the keys for your own file.""",
    ),
    "compare": _Verb(
        "train several methods over several seeds, and report them side by side",
        """examples:
  monoreg compare data=compas 'methods=[unconstrained,mixup,dln]' seeds=5 output_dir=out
  monoreg compare --config-dir my_conf data=demand backbone=gru 'methods=[mixup,constrained]'

Run it again to do only what is missing. The exit status is 1 if a run failed.""",
    ),
    "report": _Verb(
        "write the report, its LaTeX and its SVG again from the stored runs",
        """example:
  monoreg report output_dir=out baseline=mixup

baseline is the method that is subtracted from the others, seed by seed. metric is the score
that comes first, such as log_loss or auc.""",
    ),
    "predict": _Verb(
        "add a prediction column to a table",
        """example:
  monoreg predict model_file=out/model.safetensors input=new.csv output=scores.csv reasons=4

The output is CSV, TSV or Parquet, by its extension; output=/dev/stdout and input=/dev/stdin work
too. reasons=N adds the columns that worsen each row's prediction most. adverse=high (the default)
or adverse=low says which way is worse. For a file that can be read in two ways: decimal, dates,
first_year, percent, encoding, sheet, missing, skip_rows, keep_rows.""",
    ),
    "audit": _Verb(
        "prove or refute that a saved model keeps its constraints",
        """examples:
  monoreg audit model_file=out/model.safetensors input=new.csv budget=10
  monoreg audit model_file=model.txt input=rows.csv 'increasing=[dti]' output=verdict.json

model_file is ours, or LightGBM's, XGBoost's, CatBoost's or ONNX. A pickle is never opened.
increasing= and decreasing= default to the constraints in the file. features= lists the columns
of a model that does not name them, and class= picks one class or output. categories= lists the
columns that were pandas categories, if a LightGBM file leaves that open.
The exit status is 0 for proved, 1 for refuted and 3 for unknown.""",
    ),
    "repair": _Verb(
        "write a copy of a saved model that is proved to keep its constraints",
        """example:
  monoreg repair model_file=model.txt input=rows.csv 'increasing=[dti]' output=repaired.txt

model_file is ours, LightGBM's or XGBoost's, and output has the same format. input has rows like
those that the model will score, and needs no labels. The other keys are those of audit.
output is written only once it is proved.""",
    ),
    "export": _Verb(
        "write a saved model as SQL or ONNX",
        """examples:
  monoreg export model_file=out/model.safetensors output=score.sql table=loans dialect=postgres
  monoreg export model_file=model.txt input=rows.csv output=score.sql
  monoreg export model_file=out/model.safetensors output=model.onnx contributions=true

The extension of output chooses the format. SQL takes additive models and trees, ours or another
library's. reasons=N and adverse are as for predict. input= gives rows that name the columns.""",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one verb and return the exit status."""
    _prepare_process()
    verb, options = _parse(sys.argv[1:] if argv is None else list(argv))
    # These and the verb's module are imported after parsing, so that --help is quick.
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return pkgutil.resolve_name(f"monoreg.cli.{verb}:{verb}")(**options)
    except (InputError, OSError, HydraException, OmegaConfBaseException) as error:
        print(f"monoreg: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("monoreg: interrupted. Run the same command again to go on.", file=sys.stderr)
        return INTERRUPTED
    except Exception:  # Python's own status of 1 would read as "refuted".
        traceback.print_exc()
        return CRASHED


def _prepare_process() -> None:
    # A column's name may have letters that the terminal's code page lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Threads that spin while they wait stall as soon as another program holds one core. OpenMP
    # reads this once, as torch loads, and the launchers' workers inherit it.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    parser = argparse.ArgumentParser(
        "monoreg",
        description="Train, compare, apply and audit monotone models.",
        epilog="Each verb has --help with an example.",
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, verb in _VERBS.items():
        each = verbs.add_parser(
            name,
            help=verb.summary,
            description=f"{verb.summary[0].upper()}{verb.summary[1:]}.",
            epilog=verb.details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        each.add_argument("overrides", nargs="*", default=[], metavar="key=value")
        if name in ("train", "compare"):
            each.add_argument("--config-dir", metavar="DIR", help="a folder of your own configs")
        if name == "train":
            each.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c")
            each.add_argument("--show", action="store_true", help="print the config and stop")
    verb_name = parser.parse_args(argv[:1]).verb
    return verb_name, vars(verbs.choices[verb_name].parse_intermixed_args(argv[1:]))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"monoreg: warning: {message}", file=sys.stderr)
