from jumpflow.cli import main

main()
