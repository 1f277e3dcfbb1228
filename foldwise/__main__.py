from foldwise.cli import main

main()
