# Texts and values are model-written and model-labelled.
- id: invoice-01
  model: Invoice
  text: |
    Bluefern Office Supply
    14 Sample Road, Northwick

    INVOICE INV-20418
    Bill to: Harbor Lane Dental
    Issued: 5 November 2024     Due: 5 December 2024
    Your PO: PO-7731

    Item              Qty    Each    Amount
    Standing desk       2  480.00    960.00
    Monitor arm         4   60.00    240.00

    Subtotal                       1,200.00
    Sales tax                         99.50
    Total (USD)                    1,299.50

    Goods were delivered on 1 November 2024.
  expected:
    invoice_number: INV-20418
    vendor: Bluefern Office Supply
    issue_date: "2024-11-05"
    due_date: "2024-12-05"
    total: 1299.50
    currency: USD
    purchase_order: PO-7731
- id: invoice-02
  model: Invoice
  text: |
    Dear Ms Tern,

    The amount payable for the translation of your catalogue is EUR 868.70, made up of a fee of 730.00
    and VAT of 138.70. Please settle it by the 3rd of March 2025, quoting invoice number 250017. The
    work was handed over on 28 January 2025, and this invoice is dated the 3rd of February 2025.

    With thanks for your custom,
    Quillmark Translations
  expected:
    invoice_number: "250017"
    vendor: Quillmark Translations
    issue_date: "2025-02-03"
    due_date: "2025-03-03"
    total: 868.70
    currency: EUR
    purchase_order: null
- id: invoice-03
  model: Invoice
  text: |
    TAX INVOICE -- CUSTOMER COPY
    customer ........ Millbrook Primary School
    customer no ..... 00912
    purchase order .. 4500118
    supplier ........ Oakhollow Plumbing Ltd
    job ............. replace kitchen boiler valve
    attended ........ 2024-06-11
    labour .......... 135.00
    parts ........... 48.20
    VAT 20% ......... 36.64
    TOTAL GBP ....... 219.84
    invoice date .... 2024-06-14
    invoice no ...... OP/0663
    All parts are guaranteed for twelve months.
  expected:
    invoice_number: OP/0663
    vendor: Oakhollow Plumbing Ltd
    issue_date: "2024-06-14"
    due_date: null
    total: 219.84
    currency: GBP
    purchase_order: "4500118"
- id: invoice-04
  model: Invoice
  text: |
    # Your invoice from Cloudberry Hosting

    **$19.99 USD due Sep 15, 2025**

    | Description | Period | Amount |
    |---|---|---|
    | Starter plan | August 2025 | $24.00 |
    | Backups | August 2025 | $2.99 |
    | Loyalty discount | | -$7.00 |

    Invoice no. CB-88102, issued Sep 1, 2025 to Pat Marlow under purchase order WEB-25. Your previous
    invoice, CB-86550, was paid in full.
  expected:
    invoice_number: CB-88102
    vendor: Cloudberry Hosting
    issue_date: "2025-09-01"
    due_date: "2025-09-15"
    total: 19.99
    currency: USD
    purchase_order: WEB-25
- id: invoice-05
  model: Receipt
  text: |
    GREENLEAF MARKET
    22 0RCHARD ST  EASTMERE
    0PEN DAILY 7AM - 10PM
    - - - - - - - -
    OAT MILK          4.35
    RYE BREAD         3.80
    CHEDDAR           6.15
    - - - - - - - -
    SUBT0TAL         14.30
    TAX               0.72
    TOTAL            15.02
    CASH             20.00
    CHANGE            4.98
    CASHIER: NORA   LANE 3
    18 MAR 2025  17:42
    THANK Y0U F0R SH0PPING WlTH US
  expected:
    store: GREENLEAF MARKET
    date: "2025-03-18"
    items:
      - {name: OAT MILK, price: 4.35}
      - {name: RYE BREAD, price: 3.80}
      - {name: CHEDDAR, price: 6.15}
    total: 15.02
    cashier: NORA
- id: invoice-06
  model: Receipt
  text: |
    Thanks for your purchase! We charged $64.78 to your card on Jan 9, 2025.

    Here is what you bought at the self-service checkout:
    * Cordless Screwdriver - $49.99
    * Wood Glue - $9.99

    Before tax: $59.98
    Tax: $4.80

    Changed your mind? Unused goods can be returned until Feb 8, 2025 at any branch of
    Ironbark Hardware. Keep this receipt as proof of purchase.
  expected:
    store: Ironbark Hardware
    date: "2025-01-09"
    items:
      - {name: Cordless Screwdriver, price: 49.99}
      - {name: Wood Glue, price: 9.99}
    total: 64.78
    cashier: null
- id: invoice-07
  model: Receipt
  text: |
    ~~ Paper Heron Books ~~
    new and second-hand, since 1998

    Your cashier today was Felix
    Till 2 / Sale 5518 / 2024-10-26

    Pocket Star Atlas ............ 27.50

    TOTAL ........................ 27.50
    of which tax .................. 1.80
    Paid by gift card
    Left on gift card ............ 22.50

    Join us for poetry night on 14 November 2024. Entry is free, and the kettle is on.
  expected:
    store: Paper Heron Books
    date: "2024-10-26"
    items:
      - {name: Pocket Star Atlas, price: 27.50}
    total: 27.50
    cashier: Felix
- id: invoice-08
  model: Receipt
  text: |
    [scan, page 1 of 1]
    CHECK 0441 TABLE 6 CASHIER Imani
    Lentil Soup 7.25 Flat White 3.90
    Lemon Tart 5.10 Sub total 16.25 Tax
    1.30 T O T A L 17.55 VISA
    APPR0VED auth 771204 no signature
    needed July 22, 2025 12:58 PM
    you ate at Copper Kettle Cafe
    free wifi for guests , ask at the c0unter
  expected:
    store: Copper Kettle Cafe
    date: "2025-07-22"
    items:
      - {name: Lentil Soup, price: 7.25}
      - {name: Flat White, price: 3.90}
      - {name: Lemon Tart, price: 5.10}
    total: 17.55
    cashier: Imani
- id: invoice-09
  model: UtilityBill
  text: |
    Brightvale Power - Electricity statement
    Statement date: April 2, 2025
    Account: 0048812903
    Service address: 81 Alder Court, Westhaven 04417

    Previous balance     $102.10
    Payment received    -$102.10
    Usage, 612 kWh        $85.68
    Fixed charge          $11.75
    AMOUNT DUE            $97.43

    Pay by April 23, 2025 to avoid a late fee of $7.50. You are not enrolled in autopay.
    Mail checks to 1 Turbine Way, Northwick 04900.
  expected:
    account_number: "0048812903"
    service: electricity
    service_address: {street: 81 Alder Court, city: Westhaven, postcode: "04417"}
    amount_due: 97.43
    due_date: "2025-04-23"
    autopay: false
    late_fee: 7.50
- id: invoice-10
  model: UtilityBill
  text: |
    Hi Robin, your internet bill is ready, and there is nothing you need to do. Autopay is on, so we
    will collect $54.90 on the due date, 12 August 2025. That is $5.00 less than last month, because
    you referred a friend. This bill covers the fibre line at 7 Lantern Row, Eastmere, 55120. If you
    call us, have your account number at hand: 771-204-66.
  expected:
    account_number: "771-204-66"
    service: internet
    service_address: {street: 7 Lantern Row, city: Eastmere, postcode: "55120"}
    amount_due: 54.90
    due_date: "2025-08-12"
    autopay: true
    late_fee: null
- id: invoice-11
  model: UtilityBill
  text: |
    CLEARBROOK DISTRICT WATER BILL
    DUE 2024-12-20 | AMOUNT DUE 1,046.08 | LATE FEE 25.00
    AUTOPAY: YES
    METER 330918 | READ 2024-11-27 | PREVIOUS READ 2024-08-28
    CONSUMPTION 986.08 | STANDING CHARGE 60.00
    CUSTOMER Sunny Fold Laundry
    SUPPLIED AT 240 Canal Street
    TOWN Millbrook | POSTCODE 73301
    ACCOUNT W5520871
    Your usage is higher than in the same quarter last year. Please check for leaks.
  expected:
    account_number: W5520871
    service: water
    service_address: {street: 240 Canal Street, city: Millbrook, postcode: "73301"}
    amount_due: 1046.08
    due_date: "2024-12-20"
    autopay: true
    late_fee: 25.00
- id: invoice-12
  model: UtilityBill
  text: |
    Dear Mr Ashdown,

    As you asked on 6 January 2025, we have switched off autopay for account 91002745. Your gas bill
    for December therefore has to be paid by hand. A late fee of 12.00 applies if we have not been paid
    by the due date, the 31st of January 2025. The amount due is 183.26, including tax of 8.73, for the
    supply to 5 Thistle Close, Stonebury 28804.

    Emberline Customer Accounts
  expected:
    account_number: "91002745"
    service: gas
    service_address: {street: 5 Thistle Close, city: Stonebury, postcode: "28804"}
    amount_due: 183.26
    due_date: "2025-01-31"
    autopay: false
    late_fee: 12.00
- id: invoice-13
  model: Payment
  text: |
    PAYMENT RECEIPT
    Riverside Animal Clinic

    Received with thanks from Dana Whitlock on Feb 14, 2025 the sum of $142.35, towards invoice
    V-3092 of Jan 30, 2025.

    Paid by debit card **** **** **** 0427
    Terminal 8815, contactless

    Invoice total: $300.00
    Still outstanding: $157.65

    Biscuit's next vaccination is due in May. We will send you a reminder.
  expected:
    payer: Dana Whitlock
    amount: 142.35
    paid_on: "2025-02-14"
    method: {type: card, last_four: "0427"}
    invoice_number: V-3092
- id: invoice-14
  model: Payment
  text: |
    Remittance advice

    To: Quillmark Translations
    From (payer): Northwick Garden Tools

    We paid you by bank transfer on 7 May 2025. Look for the reference TRX-559023 on your statement;
    the money should show there by 9 May 2025.

    Invoice     Gross      Discount   Paid
    250064      2,450.00   49.00      2,401.00

    The discount is the 2% that you offer for early settlement. Questions go to payables@example.com.
  expected:
    payer: Northwick Garden Tools
    amount: 2401.00
    paid_on: "2025-05-07"
    method: {type: bank_transfer, reference: TRX-559023}
    invoice_number: "250064"
- id: invoice-15
  model: Payment
  text: |
    Splash! You're all set for another season at Eastmere Swim Club.

    The credit card ending in 9916 was charged on 2025-03-01, and your membership now runs until
    2025-09-30. The usual price is $89.00, but with the early-bird offer you paid only $75.65.

    Paid by: Omar Linden
    Locker: 2204

    Would you rather pay by bank transfer next year? Just tell the front desk.
  expected:
    payer: Omar Linden
    amount: 75.65
    paid_on: "2025-03-01"
    method: {type: card, last_four: "9916"}
    invoice_number: null
