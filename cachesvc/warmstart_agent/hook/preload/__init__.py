"""Spares: vLLM's next processes, started early so that they import beside the first.

An entry says with what environment vLLM spawned each process. A spare starts with just that, as a
child of the process that will ask for it. If the spawn then asks for the same, the spare takes its
pipes and runs it. If anything differs, a stock process runs it. So the process tree, the signals,
and whatever OpenMP, CUDA or the loader read at start-up are as in stock vLLM.
"""
