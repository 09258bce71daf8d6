# The tools of `make lint`, from the environment that `make setup` leaves. To use them: .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(cc|h)$
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
        files: &python ^(python|tests|tools|bench|examples)/
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
        files: *python
      # The next two read the whole package, since a change in one file can break another.
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: &package ^(python/.*\.pyi?|pyproject\.toml)$
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: *package
        pass_filenames: false
      - id: clang-tidy
        name: clang-tidy
        entry: .venv/bin/python tools/tidy.py build/release HEAD
        language: system
        files: \.(cc|h)$
        pass_filenames: false
