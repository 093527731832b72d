from orthogen.cli import main

main()
