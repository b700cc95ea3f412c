from checkpoint_pool.cli import main

main()
