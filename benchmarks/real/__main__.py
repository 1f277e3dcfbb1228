from benchmarks.real.verdicts import main

main()
