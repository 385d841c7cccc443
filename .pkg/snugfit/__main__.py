from snugfit.cli.main import main

main()
