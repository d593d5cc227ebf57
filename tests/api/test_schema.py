"""Requests generated from the OpenAPI document get no 500, and no answer outside it."""

import os
import subprocess
import sys

from loadtest.servers.processes import Replica

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests_get_only_documented_answers(tmp_path):
    examples = os.environ.get("SCHEMA_EXAMPLES", "8")
    with Replica(tmp_path) as replica:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{replica.url}/openapi.json", "--checks", CHECKS]
        phases = "examples,fuzzing" if "SCHEMA_EXAMPLES" not in os.environ else "examples,coverage,fuzzing,stateful"
        options = ["--max-examples", examples, "--phases", phases, "--seed", "1", "--suppress-health-check", "all"]
        env = os.environ | {"NO_PROXY": "127.0.0.1"}
        result = subprocess.run(command + options, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    print(result.stdout[-1_500:])
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in replica.log.read_text()
