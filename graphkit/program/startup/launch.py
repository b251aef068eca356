"""`python launch.py SCRIPT ...` or `python launch.py -m MODULE ...`, with graphkit's compiler."""

if __name__ == "__main__":
    __import__("graphkit.program.process", fromlist=["run_main"]).run_main()
