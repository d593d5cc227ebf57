"""Builds the client's distribution from the service's own source files."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ClientFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An sdist, known by its PKG-INFO, carries the files that a clone has in the folder above.
        repository = root if (root / "PKG-INFO").is_file() else root.parent
        is_sdist = self.target_name == "sdist"
        package = "service/denband" if is_sdist else "denband_client/denband"
        included = build_data["force_include"]
        for name in self.config["files"]:
            included[str(repository / "service/denband" / name)] = f"{package}/{name}"
        included[str(repository / "LICENSE")] = "LICENSE" if is_sdist else "denband_client/LICENSE"
