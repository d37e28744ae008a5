from fl_client.cli import main

main()
