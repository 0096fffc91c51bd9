"""A real Ollama server with the same model as `llama.py`."""

from contextlib import contextmanager

from tests.support.llama import MODEL, model_file, wait_until_serving
from tests.support.process import clean_environment, free_port
from tests.support.programs import background, from_conda_forge, run


@contextmanager
def running_ollama(folder):
    """Yields the base URL. The server's models and keys stay in `folder`."""
    ollama = from_conda_forge("ollama", "ollama=*=cpu*") / "ollama"
    folder.mkdir(parents=True, exist_ok=True)
    recipe = folder / "Modelfile"
    recipe.write_text(f"FROM {model_file()}\nPARAMETER num_thread 1\nPARAMETER num_ctx 1024\n")
    url, log_path = f"http://127.0.0.1:{free_port()}", folder / "ollama.log"
    environment = clean_environment(
        HOME=folder, OLLAMA_MODELS=folder / "models", OLLAMA_HOST=url, OLLAMA_NO_CLOUD=1
    )
    with background([ollama, "serve"], log_path, env=environment) as process:
        wait_until_serving(process, f"{url}/api/version", log_path)
        run(ollama, "create", MODEL, "--file", recipe, env=environment)
        yield url
