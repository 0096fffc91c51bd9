"""A real llama.cpp server with a model small enough for one core."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.process import fetch, free_port, wait_for
from tests.support.programs import background, cached, from_conda_forge, from_pypi, run

MODEL = "smol"
_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXT_PER_SLOT = 1024


def _model_folder():
    def install(folder):
        tools = from_pypi("gguf-converter", "gguf", "huggingface-hub", "safetensors")
        converter = Path(__file__).with_name("gguf_converter.py")
        # -P keeps this folder off the import path, where its modules could shadow a library's.
        run(tools / "python", "-P", converter, _REPOSITORY, folder / "source", folder / "smol.gguf")
        (folder / "source" / "model.safetensors").unlink()

    return cached("smollm2", install)


def model_file():
    return _model_folder() / "smol.gguf"


def tokenizer_folder():
    """The model's tokenizer in Hugging Face's format."""
    return _model_folder() / "source"


def wait_until_serving(process, url, log_path):
    """Waits for a 2xx from `url`, and shows the server's log if it exits first."""

    def serving():
        assert process.poll() is None, f"{process.args[0]} exited:\n{log_path.read_text()[-2000:]}"
        try:
            fetch(url)
        except OSError:
            return False
        return True

    wait_for(serving, 120, f"an answer from {url}")


@contextmanager
def running_llama(folder, parallel=4):
    """Yields the base URL, without `/v1`. It uses one thread, which leaves a core for the proxy."""
    server = from_conda_forge("llama.cpp", "llama.cpp=*=cpu*") / "llama-server"
    model, port = model_file(), free_port()
    command = [
        *(server, "--model", model, "--alias", MODEL, "--host", "127.0.0.1", "--port", port),
        *("--threads", 1, "--threads-batch", 1, "--parallel", parallel),
        *("--ctx-size", _CONTEXT_PER_SLOT * parallel, "--offline", "--metrics", "--no-webui"),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    url, log_path = f"http://127.0.0.1:{port}", folder / "llama.log"
    with background(command, log_path) as process:
        wait_until_serving(process, f"{url}/health", log_path)
        yield url
