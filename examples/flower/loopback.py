"""Run the app on a real SuperLink with two SuperNodes, all on this machine, and value the run.

    python examples/flower/loopback.py [FOLDER]

Everything listens on 127.0.0.1, and Flower's telemetry and downloads are off.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

APP, HOST = Path(__file__).resolve().parent, "127.0.0.1"
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_for(port: int) -> None:
    for _ in range(240):
        with socket.socket() as probe:
            if not probe.connect_ex((HOST, port)):
                return
        time.sleep(0.5)
    sys.exit("The SuperLink did not start.")


def main(home: Path, folder: Path) -> None:
    port, programs = free_port(), Path(sys.executable).parent
    link = f'[superlink.loopback]\naddress = "{HOST}:{port}"\ninsecure = true\n'
    (home / "config.toml").write_text(f'[superlink]\ndefault = "loopback"\n\n{link}')
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | OFFLINE | {"FLWR_HOME": str(home), "PATH": path}
    with ExitStack() as stack:

        def start(program: str, own_port: int, *arguments: str) -> None:
            command = [programs / program, "--insecure", "--host", HOST, "--port", str(own_port)]
            process = stack.enter_context(
                subprocess.Popen([*command, *arguments], env=environment, cwd=home)
            )
            stack.callback(process.terminate)

        start("flower-superlink", port)
        wait_for(port)
        for part, name in enumerate(["careful", "careless"], 1):
            node = ["--superlink", f"{HOST}:{port}", "--node-config", f'part={part} name="{name}"']
            start("flower-supernode", free_port(), *node)
        options = ["--stream", "--run-config", f"folder={json.dumps(str(folder))}"]
        subprocess.run(
            [programs / "flwr", "run", APP, "loopback", *options],
            env=environment,
            check=True,
            timeout=900,
        )
    rows = f"{APP / 'digits_app/task.py'}:validation"
    subprocess.run(
        [programs / "eranos", "value-run", folder, "--validation", rows, "--pot", "100"], check=True
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), Path(sys.argv[1] if sys.argv[1:] else "digits-run").resolve())
