name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --build --wait
      - name: Sample and score
        shell: bash
        run: |
          curl --fail-with-body --retry 10 --retry-all-errors localhost:8000/ready
          curl --fail-with-body localhost:8000/sample -d '{"n": 3}' | jq -e '.samples | length == 3'
          curl --fail-with-body localhost:8000/loglik -d '{"sequences": ["emma"]}' | jq -e '.results[0].loglik < 0'
          test "$(docker compose exec -T jumpflow id -u)" != 0
      - if: failure()
        run: docker compose logs
