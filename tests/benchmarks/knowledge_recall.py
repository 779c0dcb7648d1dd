"""Measures how often a search finds the right function for a question of the Berkeley Function Calling Leaderboard.

The questions and their labels are by the BFCL authors at UC Berkeley (Apache 2.0), and are read from their wheel.

pip install ".[knowledge,postgres,vectors]" onnxruntime "tokenizers<1" huggingface_hub
    pip download --no-deps bfcl-eval==2026.3.23
    python -m tests.benchmarks.knowledge_recall bfcl_eval-*.whl --postgres $DATABASE_URL

The sets are `simple_python`, `multiple`, `live_simple` and `live_multiple`. Each distinct function is a document of its
name and description, and any function of the right name counts. The embedder is all-MiniLM-L6-v2 on ONNX Runtime. The
script ranks by vectors alone itself, since `Knowledge` always adds keywords.
"""

import argparse
import asyncio
import json
import tempfile
import zipfile
from pathlib import Path

import numpy

from adk_plugins.knowledge import Knowledge
from tests.stores import cluster

SETS = ("simple_python", "multiple", "live_simple", "live_multiple")
MODEL = "Xenova/all-MiniLM-L6-v2"


def read_wheel(path):
    """Return every distinct function as (name, description), and every question with its function's name."""
    functions, questions = {}, []
    with zipfile.ZipFile(path) as wheel:
        for name in SETS:
            cases, answers = (
                [json.loads(line) for line in wheel.read(f"bfcl_eval/data/{folder}BFCL_v4_{name}.json").splitlines()]
                for folder in ("", "possible_answer/")
            )
            for case, answer in zip(cases, answers, strict=True):
                functions |= dict.fromkeys((each["name"], each["description"]) for each in case["function"])
                prompt = [turn["content"] for turn in case["question"][0] if turn["role"] == "user"][-1]
                questions.append((prompt, next(iter(answer["ground_truth"][0]))))
    return list(functions), questions


def load_model():
    """Return all-MiniLM-L6-v2 as a function, which memoizes its vectors."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    known = {}

    def minilm(texts):
        for text in set(texts) - known.keys():
            ids = numpy.array([tokenizer.encode(text).ids])
            inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
            mean = session.run(None, inputs)[0][0].mean(axis=0)
            known[text] = mean / numpy.linalg.norm(mean)
        return [known[text] for text in texts]

    return minilm


async def measure(path, functions, questions, embedder, **settings):
    """Return the recall at 5 of keywords, of vectors and of both."""
    names = [name for name, _ in functions]
    async with Knowledge(path, **settings) as keywords, Knowledge(path, embedder=embedder, **settings) as both:
        for number, (name, description) in enumerate(functions):
            await keywords.add(str(number), f"# `{name}`\n{description}")

        async def recall(knowledge):
            hits = 0
            for question, wanted in questions:
                passages = await knowledge.search(question)
                hits += wanted in [names[int(each.source.partition(",")[0])] for each in passages]
            return hits / len(questions)

        by_keywords, by_both = await recall(keywords), await recall(both)
    # Knowledge has no setting for vectors alone, so they are ranked here.
    documents = numpy.array(embedder([f"{name}\n{description}" for name, description in functions]))
    cosines = numpy.array(embedder([question for question, _ in questions])) @ documents.T
    best = numpy.argsort(-cosines)[:, :5]
    hits = sum(wanted in [names[each] for each in row] for row, (_, wanted) in zip(best, questions, strict=True))
    return by_keywords, hits / len(questions), by_both


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", help="the file that `pip download --no-deps bfcl-eval` saves")
    parser.add_argument("--postgres", metavar="URL", help="also measure in a temporary schema of this database")
    arguments = parser.parse_args()
    functions, questions = read_wheel(arguments.wheel)
    embedder = load_model()
    print(f"{len(questions):,} questions, {len(functions):,} functions")
    print("| Database | Keywords | Vectors | Both |\n|---|--:|--:|--:|")
    row = "| {} | {:.1%} | {:.1%} | {:.1%} |"
    with tempfile.TemporaryDirectory() as folder:
        print(row.format("SQLite", *await measure(Path(folder, "index.db"), functions, questions, embedder)))
    if url := arguments.postgres:
        schema = cluster.new_schema()
        try:
            print(row.format("Postgres", *await measure(url, functions, questions, embedder, schema=schema)))
        finally:
            await cluster.sql(url, f"DROP SCHEMA IF EXISTS {schema} CASCADE")


if __name__ == "__main__":
    asyncio.run(main())
