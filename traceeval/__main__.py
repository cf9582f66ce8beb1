from traceeval.cli import main

main()
