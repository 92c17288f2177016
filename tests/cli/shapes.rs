//! Resources, pools and files on the command line.

use crate::harness::*;

#[tokio::test]
async fn run_asks_for_resources_and_the_group_shows_its_pools() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    app.cli("run -g g --resource gpu=1 -- echo <<<a")
        .await
        .fails(2, "needs 1 gpu, and no executor of group g has any");
    app.cli("run -g g --memory 8000 -- echo <<<a").await.fails(2, "must be a size with a unit");
    let pool = "pools.big.launcher.kind=local pools.big.resources.gpu=1 pools.big.dynamic_allocation.executor_parallelism=2";
    app.cli(&format!("group set g {pool}")).await.ok();
    assert!(app.cli("group get g").await.ok().contains("pools.big.resources.gpu"));
    assert!(app.cli("group launch g --pool big").await.ok().contains("g/big"));

    let run = "run -g g --name n --slots 2 --memory 1GiB --resource gpu=1 -- sh -c 'echo $CUDA_VISIBLE_DEVICES $SLACKWATER_RESOURCE_SLOTS' <<<a";
    assert_eq!(app.cli(run).await.ok(), "0 2");
    assert!(app.cli("job get n").await.ok().contains("2 slots, 1.0 GiB of memory, 1 gpu"));
    assert_eq!(app.cli("job usage n --json").await.json()["stages"][0]["attempts"], 1);
    assert!(app.cli("job usage n").await.ok().contains("MEMORY MIN"));
    assert!(app.cli("group status g").await.ok().lines().any(|line| line.starts_with("big ")));

    let run = "run -g g --name m --resource gpu=1 -- sh -c '[ -z \"$CUDA_VISIBLE_DEVICES\" ]' <<<a";
    app.cli(run).await.fails(1, "exited with code 1");
    app.cli("job retry m --resource gpu=0 --wait").await.ok();
}

#[tokio::test]
async fn a_result_with_files_is_downloaded_as_a_folder_and_not_released_without_them() {
    let app = TestApp::with_executors(1, 2).await;
    let submit = async |name: &str, script: &str| {
        let command = json!(["sh", "-c", format!("cd $SLACKWATER_OUTPUTS; {script}")]);
        let job = app
            .submit(json!({ "name": name, "stages": [{ "name": "s", "count": 2, "command": command }] }))
            .await;
        app.ends(&job, "succeeded").await;
        app.dataset_of(&job, 0).await
    };
    let dataset = submit("same", "mkdir -p d; echo echo $SLACKWATER_INDEX > d/-x; chmod +x d/-x; [ $SLACKWATER_INDEX = 0 ] || echo said").await;
    let id = dataset.trim_start_matches("/datasets/");
    assert_eq!(app.cli(&format!("dataset read {id} 1 --part d/-x")).await.ok(), "echo 1");
    assert!(app.cli(&format!("dataset parts {id} 1")).await.ok().ends_with("7  d/-x"));
    let plain = app.cli("job result same").await;
    assert!(plain.stderr.contains("`--to DIR` downloads") && plain.ok() == "said");
    app.cli("job result same --release").await.fails(2, "Nothing was released");
    app.cli("job result same --to flat --flat --release").await.fails(5, "Tasks 0 and 1 both have d/-x");
    assert!(!app.path("flat").exists());

    app.cli("job result same --to out --release").await.ok();
    assert_eq!(
        app.sh("find out -type f | sort; out/1/d/-x; cat out/1.out").await.ok(),
        "out/0/d/-x\nout/1.out\nout/1/d/-x\n1\nsaid"
    );
    app.reaches(&dataset, "released").await;
    submit("own", "echo $SLACKWATER_INDEX > $SLACKWATER_INDEX.png").await;
    assert_eq!(app.sh("slackwater job result own --to flat --flat && cat flat/*.png").await.ok(), "0\n1");
    assert_eq!(app.sh("slackwater job result own --to out && wc -c < out/1.out").await.ok(), "0");
}
