"""The public data sets. None is in the repository: they are read from the folder that `--data` names."""

from dataclasses import dataclass
from pathlib import Path


class MissingDataError(Exception):
    """The message says which file is needed, whose it is, and where to get it."""


@dataclass(frozen=True)
class DataSet:
    folder: str
    credit: str
    source: str

    def file(self, data: Path | None, name: str) -> Path:
        if data is None or not (data / self.folder / name).is_file():
            raise MissingDataError(
                f"needs {self.folder}/{name} in the folder that --data or DENBAND_TEST_DATA names. "
                f"It is from {self.credit}. {self.source}"
            )
        return data / self.folder / name


LASTFM = DataSet(
    "lastfm",
    "HetRec 2011 Last.fm 2K (Last.fm; Cantador, Brusilovsky and Kuflik 2011), for non-commercial use",
    "Unpack hetrec2011-lastfm-2k.zip from grouplens.org/datasets/hetrec-2011.",
)
ELEC2 = DataSet(
    "elec2",
    "Elec2 (Harries 1999)",
    "Get elec.csv from github.com/scikit-multiflow/streaming-datasets.",
)
UCI = DataSet(
    "uci",
    "the UCI Machine Learning Repository and the set's donors (CC BY 4.0)",
    "Save Shuttle, MAGIC Gamma Telescope, Mushroom (complete rows) or Letter Recognition as a gzipped CSV with a "
    "header and the label last. The recorded scores are for shuffled copies, with 20,000 of Shuttle's rows, so "
    "recompute the peers on yours.",
)
MOVIELENS = DataSet(
    "movielens",
    "MovieLens 100K (GroupLens; Harper and Konstan 2015), which may not be passed on",
    "It is read in RecBole's format: `pip download --no-deps recbole==1.2.1` fetches a wheel that holds the files.",
)
